"""Writes the commits that change a Delta table's data files.

deltalake would take 19 KB of memory for each of the table's files. It would also percent-encode each removed
path in its own way, and then a file that another engine added could stay, beside its replacement.
"""

import time
from collections.abc import Iterator
from itertools import chain
from urllib.parse import quote

from tidyload.aws.objects import Folder
from tidyload.config.locations import Location
from tidyload.errors import CommitConflict, TableError
from tidyload.table.delta import log
from tidyload.table.delta.replay import TableVersion
from tidyload.table.protocol import Commit


def write(folder: Folder, base: TableVersion, commit: Commit, new_schema: str | None) -> int:
    """Returns the version that it made."""
    is_append = not (commit.remove or new_schema)
    if not is_append and commit.changes_rows and _is_on(base, "delta.appendOnly"):
        raise TableError("The table is append-only. To change its rows, set delta.appendOnly to false.")
    last = _version_to_follow(folder.location, base, commit, is_append)
    now = int(time.time() * 1000)
    info = {
        "timestamp": now,
        "operation": "WRITE",
        "operationParameters": {"mode": "Overwrite" if new_schema else "Append"},
        "isBlindAppend": is_append,  # or Spark takes a load for a reader, and fails a MERGE beside it
        "engineInfo": "tidyload",
    }
    if _is_on(base, "delta.enableInCommitTimestamps"):
        before = log.summary(folder.location, last)
        info["inCommitTimestamp"] = max(now, before.info.get("inCommitTimestamp", 0) + 1 if before else 0)
    header: list[log.Action] = [{"commitInfo": info}]
    header += ({"txn": {"appId": each.id, "version": each.version}} for each in commit.transactions)
    if new_schema:
        header.append({"metaData": base.metadata | {"schemaString": new_schema}})
    log.write(folder, last + 1, chain(header, _files(base, commit, now)))
    return last + 1


def _version_to_follow(table: Location, base: TableVersion, commit: Commit, is_append: bool) -> int:
    """The log's last version. Raises CommitConflict unless the commit can pass over those since its base.

    A commit that removes files relies on the rows of its base, so it passes over none. An append passes over
    those that have none of its transactions, and leave the table's columns and features alone.
    """
    # The next version is also free if the table was dropped, or if that entry has expired meanwhile.
    listed = log.entries(table, base.number)
    if not listed or log.etag_in(listed, base.number) != base.etag:
        raise CommitConflict("The table was dropped or replaced, or has changed since it was read.")
    ours = {each.id for each in commit.transactions}
    for version in range(base.number + 1, listed[-1].version + 1):
        rival = log.summary(table, version) if is_append else None
        if rival is None or rival.metadata or rival.protocol or not ours.isdisjoint(rival.transactions):
            raise CommitConflict(f"Another writer has committed version {version}.")
    return listed[-1].version


def _files(base: TableVersion, commit: Commit, now: int) -> Iterator[log.Action]:
    for file in commit.remove:
        yield {
            "remove": {
                "path": file.logged_path,
                "dataChange": commit.changes_rows,
                "deletionTimestamp": now,
                "extendedFileMetadata": True,
                "partitionValues": dict(file.partition),
                "size": file.size,
            }
        }
    spelt = {name.lower(): name for name in base.metadata["partitionColumns"]}
    for part in commit.add:
        yield {
            "add": {
                "path": quote(part.path, safe="/="),
                "dataChange": commit.changes_rows,
                "modificationTime": now,
                "partitionValues": {
                    spelt[name.lower()]: each for name, each in part.partition_values.items()
                },
                "size": part.size,
                "stats": part.statistics,
            }
        }


def _is_on(base: TableVersion, setting: str) -> bool:
    return str(base.metadata["configuration"].get(setting)).lower() == "true"

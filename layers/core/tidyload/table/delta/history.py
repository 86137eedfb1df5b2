"""Tells which commits of a Delta table may have taken rows or columns away."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import count

from tidyload.config.locations import Location
from tidyload.schema import spark_json
from tidyload.schema.columns import PATH_SEPARATOR, field_paths
from tidyload.state.records import TablePosition
from tidyload.table.delta import log
from tidyload.table.delta.replay import TableVersion
from tidyload.table.errors import table_errors
from tidyload.table.protocol import Change

_REPLACED, _RESTORED = "replaced it", "restored an earlier version"
_ROW_LEVEL = ("UPDATE", "MERGE")
_ALL_ROWS = re.compile(r"[\W_]*(?:true|1\s*=\s*1|Boolean\(true\))?[\W_]*", re.IGNORECASE)


def changes_since(table: Location, position: TablePosition) -> Iterator[tuple[TablePosition, Change | None]]:
    """Those of a position that `Snapshot.position` gave."""
    seen = position.log_version or 0
    etag = log.commit_etag(table, seen)
    if etag not in (None, position.log_etag):
        yield position, Change("The table was dropped and made again.", True)
        return
    for version in count(seen + 1):
        if (commit := log.summary(table, version)) is None:
            if etag is None and version == seen + 1:
                gap = f"The table was dropped, or its log has a gap after version {seen}."
                yield position, Change(gap, True)
            return
        harm = _harm(table, position, version, commit)
        description = f"Version {version} of the table {harm}."
        change = Change(description, harm == _REPLACED, harm == _RESTORED) if harm else None
        yield replace(position, log_version=version, log_etag=commit.etag), change


def _harm(table: Location, position: TablePosition, version: int, commit: log.Summary) -> str | None:
    """What the commit did, if that may have taken away whole files' rows, or a column."""
    if commit.metadata and commit.metadata["id"] != position.table_id:
        return _REPLACED
    if any(app_id.startswith("tidyload:") for app_id in commit.transactions):
        return None
    operation = str(commit.info.get("operation", "")).upper()
    if operation == "RESTORE":
        return _RESTORED
    if "REPLACE" in operation and commit.removes_files:
        return _REPLACED
    if not operation.startswith("ADD COLUMN") and (harm := _dropped_column(table, version, commit)):
        return harm
    if not commit.removes_rows or operation in _ROW_LEVEL:
        return None
    if operation in ("DELETE", "TRUNCATE"):
        predicate = (commit.info.get("operationParameters") or {}).get("predicate") or ""
        return "truncated it" if _ALL_ROWS.fullmatch(str(predicate)) else None
    return "overwrote its rows"


def _dropped_column(table: Location, version: int, commit: log.Summary) -> str | None:
    """A commit holds only the new schema, so the table is opened as it was before."""
    if commit.metadata is None:
        return None
    with table_errors():
        before = TableVersion.read(table, version - 1) if log.commit_etag(table, version - 1) else None
    if before is None:
        return "may have dropped a column"
    kept = {path.lower() for path in _field_paths(commit.metadata["schemaString"])}
    lost = next(
        (path for path in _field_paths(before.metadata["schemaString"]) if path.lower() not in kept), None
    )
    return lost and f"dropped the column {lost.replace(PATH_SEPARATOR, '.')!r}"


def _field_paths(schema: str) -> list[str]:
    return field_paths(spark_json.decode(json.loads(schema)["fields"]))

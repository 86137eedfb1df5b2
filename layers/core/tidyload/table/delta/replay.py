"""Works out one version of a Delta table from its log: the last checkpoint, and the commits after it.

deltalake would hold every data file's statistics in memory, and has no way to leave them out. This reads a
line at a time, and lists the data files only on request.
"""

import json
import re
import shutil
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, TypeVar
from urllib.parse import unquote

import msgspec

from tidyload import aws, engine
from tidyload.aws import objects
from tidyload.config.locations import Location
from tidyload.engine import sql
from tidyload.errors import TableError
from tidyload.table.delta import log
from tidyload.table.delta.log import Entry
from tidyload.table.file_set import DataFile, FileSet

# One file, one of several parts, or a V2 checkpoint with a UUID.
_CHECKPOINT = re.compile(r"checkpoint(?:\.[0-9]{10}\.(?P<parts>[0-9]{10})|\.[0-9a-f-]{36})?\.(parquet|json)")
# What is read of a checkpoint's `add`. Typed statistics can hold a NaN, which JSON cannot.
_ADD = (
    "STRUCT(path TEXT, size BIGINT, partitionValues MAP(TEXT, TEXT), stats TEXT, "
    'stats_parsed STRUCT(numRecords BIGINT), deletionVector STRUCT(pathOrInlineDv TEXT, "offset" INTEGER))'
)
_HAS_DELETION_VECTOR = (
    "The table has deletion vectors, so tidyload cannot rewrite its rows. Apply them with your own engine, "
    "as `REORG TABLE … APPLY (PURGE)` does in Spark, and try again."
)

Line = TypeVar("Line", bound=msgspec.Struct)


class _TableAction(msgspec.Struct):
    """A line of the log. Decoding passes quickly over the kinds of action that a class does not name."""

    metaData: log.Action | None = None
    protocol: log.Action | None = None
    txn: log.Action | None = None
    sidecar: log.Action | None = None  # in a V2 checkpoint: a further file, with `add` actions


class _FileAction(msgspec.Struct):
    add: log.Action | None = None
    remove: log.Action | None = None


class _Statistics(msgspec.Struct):
    numRecords: int | None = None


class TableVersion:
    """It keeps local copies of the log's files, so what happens to the log later does not affect it."""

    def __init__(self, table: Location, checkpoint: list[Entry], commits: list[Entry], etag: str | None):
        self.number, self.etag = (commits or checkpoint)[-1].version, etag
        self._table, self.folder = table, Path(mkdtemp(prefix=engine.SCRATCH_PREFIX))
        weakref.finalize(self, shutil.rmtree, self.folder, ignore_errors=True)
        self._copies = aws.parallel_map(self._download, [each.name for each in checkpoint + commits])
        self._sidecars: list[str] = []
        self.transactions: dict[str, int] = {}
        self.metadata: log.Action = {}
        self.protocol: log.Action = {}
        self.first_schema = ""  # that of the checkpoint, if there is one
        for action in _actions(self._copies, _TableAction):
            self.metadata, self.protocol = action.metaData or self.metadata, action.protocol or self.protocol
            self.first_schema = self.first_schema or self.metadata.get("schemaString", "")
            if action.txn:
                self.transactions[action.txn["appId"]] = action.txn["version"]
            if action.sidecar:
                self._sidecars.append(f"_sidecars/{Path(unquote(action.sidecar['path'])).name}")
        if not (self.metadata and self.protocol):
            raise TableError("The table's log does not say what its columns and features are.")

    @staticmethod
    def read(table: Location, number: int | None = None) -> "TableVersion | None":
        """The latest version, or this one. None if there is no table."""
        since = _hinted_checkpoint(table)
        entries = log.entries(table, since, number)
        if not (checkpoint := _last_checkpoint(entries)) and since:
            checkpoint = _last_checkpoint(entries := log.entries(table, 0, number))
        first = checkpoint[0].version + 1 if checkpoint else 0
        commits = [each for each in entries if each.is_commit and each.version >= first]
        if not checkpoint and not commits:
            return None
        for expected, commit in enumerate(commits, first):
            if commit.version != expected:
                raise TableError(f"The table's log lacks version {expected}.")
        etag = log.etag_in(entries, first + len(commits) - 1)
        return TableVersion(table, checkpoint, commits, etag)

    def copies(self) -> list[Path]:
        """The checkpoint's files and the later commits, in order, below `folder`."""
        self._copies, self._sidecars = [*aws.parallel_map(self._download, self._sidecars), *self._copies], []
        return self._copies

    @cached_property
    def files(self) -> FileSet:
        files, partition_by = FileSet(), self.metadata["partitionColumns"]
        for action in _actions(self.copies(), _FileAction):
            if action.add:
                files.update([_data_file(action.add, partition_by)])
            elif gone := action.remove:
                # A delete by a vector adds the file with it, and removes the file without it, in any order.
                file = files.get(unquote(gone["path"]))
                if file and (file.logged_path, file.position_deletes) == (gone["path"], _vector(gone)):
                    files.discard([file])
        return files

    def appended_since(self, version: int) -> list[DataFile] | None:
        """None if a later commit removed rows, or is no longer in the log."""
        found = []
        for some in aws.batched(range(version + 1, self.number + 1), 100):
            for files in aws.parallel_map(self._appended_by, some):
                if files is None:
                    return None
                found += files
        return found

    def _appended_by(self, version: int) -> list[DataFile] | None:
        if (commit := log.read(self._table, version)) is None:
            return None
        found = []
        for action in commit[0]:
            if log.changes_rows(action.get("remove")):
                return None
            if log.changes_rows(add := action.get("add", {})):
                if _vector(add):
                    return None
                found.append(_data_file(add, self.metadata["partitionColumns"]))
        return found

    def _download(self, name: str) -> Path:
        (target := self.folder / name).parent.mkdir(exist_ok=True)
        return log.download(self._table.bucket, f"{self._table.prefix}_delta_log/{name}", target)


def _hinted_checkpoint(table: Location) -> int:
    """It only says from where to list the log. It can be missing, behind, or left by a dropped table."""
    hint = objects.read(table.bucket, f"{table.prefix}_delta_log/_last_checkpoint")
    with suppress(ValueError, KeyError):
        return int(json.loads(hint[0])["version"]) if hint else 0
    return 0


def _last_checkpoint(entries: list[Entry]) -> list[Entry]:
    """The files of the latest one that has all its parts."""
    found, parts_of = list[Entry](), defaultdict[object, list[Entry]](list)
    for entry in entries:
        if form := _CHECKPOINT.fullmatch(entry.name.partition(".")[2]):
            (parts := parts_of[entry.version, form["parts"]]).append(entry)
            found = parts.copy() if len(parts) == int(form["parts"] or 1) else found
    return found


def _actions(paths: Iterable[Path], kind: type[Line]) -> Iterator[Line]:
    decode = msgspec.json.Decoder(kind).decode
    for path in paths:
        if path.suffix == ".parquet":
            yield from map(decode, _checkpoint_lines(path, kind.__struct_fields__))
            continue
        with path.open("rb") as lines:
            yield from (decode(line) for line in lines if not line.isspace())


def _checkpoint_lines(path: Path, kinds: Iterable[str]) -> Iterator[str]:
    """Its actions of these kinds, as a commit would hold them. Its removals have been applied already."""
    with engine.connect() as db:
        rows = f"read_parquet({sql.text(str(path))})"
        for kind in set(kinds).intersection(db.connection.sql(f"FROM {rows}").columns) - {"remove"}:
            value = sql.name(kind) + (f"::{_ADD}" if kind == "add" else "")
            query = f"SELECT json_object('{kind}', {value}) FROM {rows} WHERE {sql.name(kind)} IS NOT NULL"
            for some in iter(partial(db.connection.execute(query).fetchmany, 2048), []):
                yield from (line for (line,) in some)


def _data_file(add: log.Action, partition_by: list[str]) -> DataFile:
    rows = (add.get("stats_parsed") or {}).get("numRecords")
    if add.get("stats"):
        rows = msgspec.json.decode(add["stats"], type=_Statistics).numRecords
    values: dict[str, Any] = {name.lower(): value for name, value in add["partitionValues"].items()}
    partition = tuple((name, values.get(name.lower()) or None) for name in partition_by)
    unreadable = _HAS_DELETION_VECTOR if (vector := _vector(add)) else None
    return DataFile(unquote(add["path"]), add["size"], rows, partition, vector, unreadable, add["path"])


def _vector(add_or_remove: log.Action) -> tuple[str, ...]:
    vector = add_or_remove.get("deletionVector")
    return (f"{vector['pathOrInlineDv']}@{vector.get('offset') or 0}",) if vector else ()

"""One version of a Delta table. deltalake reads its rows, changes its metadata and maintains its log."""

import json
import shutil
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import copy
from datetime import UTC, datetime, timedelta
from functools import cached_property
from itertools import chain, count, islice
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from arro3.core import RecordBatchReader
from deltalake import DeltaTable, PostCommitHookProperties, QueryBuilder, Schema

from tidyload import aws
from tidyload.aws.objects import Folder
from tidyload.config.intervals import parse_interval
from tidyload.engine import ArrowStream, sql
from tidyload.errors import TableError
from tidyload.schema import spark_json
from tidyload.schema.columns import Field
from tidyload.state.records import TablePosition
from tidyload.table.delta import access, checkpoints, commits, log
from tidyload.table.delta import files as data_files
from tidyload.table.delta.access import commit_errors
from tidyload.table.delta.layout import DeltaLayout
from tidyload.table.delta.replay import TableVersion
from tidyload.table.errors import table_errors
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.layout import Layout
from tidyload.table.protocol import (
    COMMENT,
    FILE_NUMBER,
    Commit,
    Ranges,
    Transaction,
    batch_rows,
    check_readable,
    check_unchanged,
)

FILES_IN_A_QUERY = 1000  # deltalake keeps 15 KB for each file until its query ends.
SMALL_BYTES = 8 << 20  # Below this, the time of a request counts for more than that of its bytes.
COPIED_BYTES = 128 << 20  # downloaded for one query
MOST_FILES_IN_A_HANDLE = 20_000  # Past this, a rewrite does without deltalake's handle, to save memory.
# Old log entries are left to maintenance: finding them lists the whole log, and a pause must keep them.
KEEP_THE_LOG = PostCommitHookProperties(cleanup_expired_logs=False)
_IDLE = "tidyload:idle"  # the transaction of the empty commit that ends an idle table's log
_WRITER_DEMANDS = ("delta.constraints.", "delta.invariants", "delta.generation", "delta.identity.")
# The table features that every commit here honours, or that the checks of `why_unwritable` cover.
_WRITABLE_FEATURES = {
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "columnMapping",
    "deletionVectors",
    "domainMetadata",
    "generatedColumns",
    "inCommitTimestamp",
    "invariants",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantType",
}


def delta_schema(columns: list[Field]) -> Schema:
    return Schema.from_json(json.dumps({"type": "struct", "fields": spark_json.encode(columns)}))


class DeltaSnapshot:
    deletes_by_position = False
    reads_old_files = True
    cure = None

    def __init__(self, folder: Folder, replayed: TableVersion) -> None:
        self.folder, self.location, self._replayed = folder, folder.location, replayed
        metadata = replayed.metadata
        self.id: str = metadata["id"]
        self.version = replayed.number
        self._handle = access.Handle(folder, self.id, self.version)
        self._fields: list[dict[str, Any]] = json.loads(metadata["schemaString"])["fields"]
        self.partition_by: list[str] = metadata["partitionColumns"]
        self.layout = DeltaLayout.of(self.partition_by)
        self.created_time = float((metadata.get("createdTime") or 0) // 1000)
        comment = {COMMENT: metadata["description"]} if metadata.get("description") else {}
        self.properties: dict[str, str] = metadata["configuration"] | comment

    @property
    def delta(self) -> DeltaTable:
        return self._handle.get()

    @cached_property
    def columns(self) -> list[Field]:
        return spark_json.decode(self._fields)

    def position(self) -> TablePosition:
        return TablePosition(self.id, self.version, self._replayed.etag)

    def why_unwritable(self) -> str | None:
        """A commit does not check the added rows, so a table that asks more of its writers is refused."""
        keys = [*self.properties, *(key for field in self._fields for key in field["metadata"])]
        demands = {
            "uses column mapping": self._maps_columns,
            f"uses the table feature {self._unknown_features}": bool(self._unknown_features),
            "has variant columns": any('"variant"' in json.dumps(field["type"]) for field in self._fields),
            "has NOT NULL columns": not all(field["nullable"] for field in self._fields),
            "has constraints or generated columns": any(key.startswith(_WRITER_DEMANDS) for key in keys),
        }
        return next((demand for demand, made in demands.items() if made), None)

    def transaction_version(self, transaction_id: str) -> int | None:
        return self._replayed.transactions.get(transaction_id)

    def version_of(self, transaction: Transaction) -> int | None:
        is_earlier = self.transaction_version(transaction.id) == transaction.version
        for version in islice(range(self.version, -1, -1) if is_earlier else count(self.version + 1), 20):
            commit = log.summary(self.location, version)
            if commit and commit.transactions.get(transaction.id) == transaction.version:
                return version
        return None

    @table_errors()
    def at(self, version: int) -> "DeltaSnapshot | None":
        if version == self.version:
            return self
        if version > self.version or log.commit_etag(self.location, version) is None:
            return None
        earlier = TableVersion.read(self.location, version)
        return DeltaSnapshot(self.folder, earlier) if earlier else None

    @table_errors()
    def files(self, within: Ranges | None = None) -> FileSet:
        if not (condition := self._condition(within, _iso_time)):
            return self._replayed.files
        return self._with_uris(self.delta.file_uris(file_pruning_predicate=condition))

    def _with_uris(self, uris: list[str]) -> FileSet:
        names = set(map(data_files.base_name, uris))
        return FileSet(file for file in self.files() if data_files.base_name(file.path) in names)

    @table_errors()
    def appended_since(self, version: int) -> list[DataFile] | None:
        return None if version > self.version else self._replayed.appended_since(version)

    @table_errors()
    def scan(
        self,
        columns: Sequence[str] | None = None,
        files: Collection[DataFile] | None = None,
        *,
        within: Ranges | None = None,
        positions: bool = False,
        scratch: Path | None = None,
    ) -> ArrowStream:
        known = {field.name: field for field in self.columns}
        names = list(known if columns is None else columns)
        sizes = files if files is not None else self.files() if columns is None else []
        settings = {"batch_size": batch_rows([known[name] for name in names], sizes)}
        if scratch:  # or it would hold a row group for each core
            settings["target_partitions"] = 1
        selected = sql.names(names + [FILE_NUMBER] * positions)
        condition = self._condition(within, _arrow_time) or "true"
        if files is None and (files := self._files_to_scan(within, scratch)) is None:
            query = f"SELECT {selected} FROM data WHERE {condition}"
            whole: ArrowStream = self.query(query, {"data": self.delta}, settings)
            return whole
        check_readable(files)
        if self._maps_columns:
            raise TableError("The table uses column mapping, so tidyload cannot read single data files.")

        def read(some: list[tuple[int, DataFile]]) -> Any:
            copies = self._download(dict(some), scratch / "copies") if scratch else {}
            chosen = data_files.as_table(self.location, self.columns, self.partition_by, dict(some), copies)
            # The handle lets `chosen` reach the bucket, and refuses a feature that deltalake cannot read.
            handle = {"data": self.delta} if len(copies) < len(some) or self._unknown_features else {}
            query = f"SELECT {selected} FROM chosen WHERE {condition}"
            return self.query(query, handle | {"chosen": chosen}, settings)

        groups = aws.packed(
            enumerate(files), lambda each: each[1].size if scratch else 0, COPIED_BYTES, FILES_IN_A_QUERY
        )
        first = read(taken := next(groups, []))
        if len(taken) < len(files):
            rest = chain.from_iterable(map(read, groups))
            first = RecordBatchReader.from_batches(first.schema, chain(first, rest))
        rows: ArrowStream = first
        return rows

    def _files_to_scan(self, within: Ranges | None, scratch: Path | None) -> FileSet | None:
        """None if one query of the whole table will do, or if nothing else reads them correctly."""
        if self.why_unwritable():
            return None
        if scratch:
            files = self.files()
        else:
            uris = self.delta.file_uris(file_pruning_predicate=self._condition(within, _iso_time) or None)
            if len(uris) <= FILES_IN_A_QUERY:
                return None
            files = self._with_uris(uris)
        return None if any(file.unreadable for file in files) else files

    def _download(self, files: Mapping[int, DataFile], folder: Path) -> dict[int, Path]:
        """Copies of those that are better not read in place. They replace the folder's earlier copies."""

        def download(number: int) -> Path:
            return log.download(*self.location.object(files[number].path), folder / f"{number}.parquet")

        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        small = [number for number, file in files.items() if file.size < SMALL_BYTES]
        # deltalake reaches a bucket only through the handle of a whole table.
        takes_all = len(small) < len(files) and len(self.files()) > MOST_FILES_IN_A_HANDLE
        return aws.parallel_dict(download, files if takes_all else small)

    @table_errors()
    def query(self, statement: str, tables: Mapping[str, DeltaTable], settings: Mapping[str, int]) -> Any:
        """Read rows through deltalake's own engine."""
        engine = QueryBuilder()
        for name, table in tables.items():
            engine.register(name, table)
        for name, value in settings.items():
            engine.execute(f"SET datafusion.execution.{name} = {value}")
        return engine.execute(statement)

    def altered(self, columns: list[Field]) -> "DeltaSnapshot":
        """Readers find a column by its name, and do not convert its type. So no data file can stay."""
        altered, old = copy(self), {field["name"]: field for field in self._fields}
        altered.columns, altered.reads_old_files = columns, False
        # What others have noted on a column, such as a comment, is kept.
        altered._fields = [
            old[field.name] if field in self.columns else _retyped(old.get(field.name, new), new)
            for field, new in zip(columns, spark_json.encode(columns), strict=True)
        ]
        return altered

    @table_errors()
    def commit(self, commit: Commit) -> None:
        assert not commit.delete_rows and (self.reads_old_files or len(commit.remove) == len(self.files()))
        if commit.remove:
            check_unchanged(commit.remove, self.files())
            check_readable(commit.remove)
        # A commit of only transactions breaks no constraint.
        if (commit.add or commit.remove or self._unknown_features) and (demand := self.why_unwritable()):
            raise TableError(f"The table {demand}, which tidyload cannot honour.")
        new_schema = None if self.reads_old_files else json.dumps({"type": "struct", "fields": self._fields})
        made = commits.write(self.folder, self._replayed, commit, new_schema)
        interval = int(self.properties.get("delta.checkpointInterval", 100))
        if checkpoints.is_outdated(self._replayed, self.columns):
            if commit.may_checkpoint or 0 < len(commit.remove) <= MOST_FILES_IN_A_HANDLE:
                checkpoints.replace(self.folder, made)
        elif commit.may_checkpoint and (made + 1) % interval == 0:  # at the same versions as deltalake
            access.Handle(self.folder, self.id, made).get().create_checkpoint()

    @commit_errors()
    def add_columns(self, columns: list[Field], layout: Layout | None) -> None:
        self.delta.alter.add_columns(
            list(delta_schema(columns).fields), post_commithook_properties=KEEP_THE_LOG
        )

    @commit_errors()
    def set_properties(self, properties: Mapping[str, str]) -> None:
        others = {name: value for name, value in properties.items() if name != COMMENT}
        if COMMENT in properties:
            self.delta.alter.set_table_description(
                properties[COMMENT], post_commithook_properties=KEEP_THE_LOG
            )
        if others:
            self.delta.alter.set_table_properties(
                others, raise_if_not_exists=False, post_commithook_properties=KEEP_THE_LOG
            )

    @table_errors()
    def unneeded_files(self) -> set[str]:
        paths = set(self.delta.vacuum(dry_run=True, full=True))
        return paths | {unquote(path) for path in paths}

    @table_errors()
    def trim_history(self) -> None:
        # The last commit and checkpoint never expire, and they name removed files with their partitions.
        if self.partition_by and self._has_fallen_idle():
            self.commit(Commit([Transaction(_IDLE, self.version + 1)], may_checkpoint=False))
            self.delta.update_incremental()
        # Only entries before a checkpoint can go. Those of an idle table may hold a dropped column's bounds.
        last = self.folder.read("_delta_log/_last_checkpoint")
        if checkpoints.is_outdated(self._replayed, self.columns):
            checkpoints.replace(self.folder, self.delta.version())
        elif last is None or json.loads(last[0])["version"] < self.delta.version():
            self.delta.create_checkpoint()
        self.delta.cleanup_metadata()

    def _has_fallen_idle(self) -> bool:
        """Whether no removed file is within its retention, and no empty commit has been made since."""
        try:
            kept = parse_interval(self.properties.get("delta.deletedFileRetentionDuration", "7 days"))
        except ValueError:
            return False
        committed = log.commit_time(self.location, self.version) or time.time()
        is_old = committed + kept.total_seconds() <= time.time()
        return is_old and self.transaction_version(_IDLE) != self.version

    @property
    def _maps_columns(self) -> bool:
        return self.properties.get("delta.columnMapping.mode", "none") != "none"

    @property
    def _unknown_features(self) -> str:
        protocol = self._replayed.protocol
        if protocol["minWriterVersion"] > 7:
            return f"of writer version {protocol['minWriterVersion']}"
        return ", ".join(sorted(set(protocol.get("writerFeatures") or []) - _WRITABLE_FEATURES))

    def _condition(self, within: Ranges | None, spell_time: Callable[[int], str]) -> str:
        times = {field.name for field in self.columns if field.type == "timestamp"}

        def between(name: str, *bounds: Any) -> str:
            low, high = (spell_time(each) if name in times else _literal(each) for each in bounds)
            return f"{sql.name(name)} BETWEEN {low} AND {high}"

        each = (" OR ".join(between(name, *one) for one in ranges) for name, ranges in (within or {}).items())
        return " AND ".join(f"({either})" for either in each if either)


def _retyped(old: dict[str, Any], new: dict[str, Any]) -> dict[str, Any]:
    return old | {"type": new["type"], "metadata": old["metadata"] | new["metadata"]}


def _literal(value: object) -> str:
    return str(value) if isinstance(value, int) else "'" + str(value).replace("'", "''") + "'"


def _arrow_time(microseconds: int) -> str:
    """The query engine would read text as nanoseconds, which end in 2262."""
    return f"arrow_cast({microseconds}, 'Timestamp(Microsecond, Some(\"UTC\"))')"


def _iso_time(microseconds: int) -> str:
    return _literal((datetime(1970, 1, 1, tzinfo=UTC) + timedelta(microseconds=microseconds)).isoformat())

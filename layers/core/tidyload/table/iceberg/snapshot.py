"""One version of an Iceberg table. Any commit by another writer makes a commit on it conflict."""

import uuid
from collections.abc import Collection, Mapping, Sequence
from copy import copy
from functools import cached_property, partial
from itertools import chain
from pathlib import Path

from msgspec.structs import replace
from pyiceberg.manifest import DataFile as ListedFile

from tidyload import aws
from tidyload.aws.objects import Folder
from tidyload.config.locations import Location, bucket_and_key
from tidyload.engine import ArrowStream
from tidyload.errors import SettingsError
from tidyload.schema.columns import PATH_SEPARATOR, Field, StructType, field_paths, merge
from tidyload.state.records import TablePosition
from tidyload.table.errors import table_errors
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.iceberg import history, manifests, schemas
from tidyload.table.iceberg.catalogs import Catalog, GlueCatalog, Pointer
from tidyload.table.iceberg.layout import IcebergLayout
from tidyload.table.iceberg.manifests import NextSnapshot
from tidyload.table.iceberg.metadata import CREATED, TRANSACTION, Metadata
from tidyload.table.iceberg.storage import S3File, S3Files
from tidyload.table.layout import Layout
from tidyload.table.protocol import Commit, Ranges, Transaction, check_readable, check_unchanged

_NEWER_FORMAT = (
    "An upgrade cannot be undone. With your own engine, copy all its rows and columns to another table, make "
    "this one again with format version 2, and copy them back. Then `tidyload run` reports the "
    "new table, and says how to accept it."
)


class IcebergSnapshot:
    deletes_by_position = True
    reads_old_files = True

    def __init__(self, catalog: Catalog, pointer: Pointer, metadata: Metadata) -> None:
        self.catalog, self._pointer, self.io = catalog, pointer, S3Files(catalog.kms_key)
        self.metadata = self._committed = metadata
        self.id: str = metadata.json["table-uuid"]
        self.version, self.properties = metadata.sequence_number, metadata.properties
        self.columns, self.layout = metadata.schema.columns, metadata.layout
        self.partition_by = [term.column for term in self.layout.terms]
        self.folder = Folder(Location(*bucket_and_key(f"{metadata.location}/")), catalog.kms_key)

    @staticmethod
    @table_errors()
    def latest(catalog: Catalog) -> "IcebergSnapshot | None":
        if (pointer := catalog.find()) is None:
            return None
        return IcebergSnapshot(catalog, pointer, Metadata.read(S3Files(catalog.kms_key), pointer.metadata))

    def position(self) -> TablePosition:
        return history.position_of(self.metadata)

    def why_unwritable(self) -> str | None:
        return self.metadata.why_unwritable()

    @property
    def cure(self) -> str | None:
        return _NEWER_FORMAT if self.metadata.json["format-version"] > 2 else None

    def transaction_version(self, transaction_id: str) -> int | None:
        return self.metadata.transaction_version(transaction_id)

    def version_of(self, transaction: Transaction) -> int | None:
        for snapshot in reversed(self._committed.snapshots.values()):
            if snapshot.get("summary", {}).get(TRANSACTION) == _label(transaction):
                return int(snapshot["sequence-number"])
        return None

    def at(self, version: int) -> "IcebergSnapshot | None":
        if version == self.version:
            return self
        earlier = self.metadata.at(version)
        # No catalog has this pointer, so a commit on the result cannot roll the table back.
        return IcebergSnapshot(self.catalog, Pointer("", "earlier"), earlier) if earlier else None

    @table_errors()
    def files(self, within: Ranges | None = None) -> FileSet:
        return manifests.live_files(self.metadata, self.io, within) if within else self._files

    @cached_property
    def _files(self) -> FileSet:
        return manifests.live_files(self.metadata, self.io)

    @table_errors()
    def appended_since(self, version: int) -> list[DataFile] | None:
        return manifests.appended_since(self.metadata, self.io, version)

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
        from tidyload.table.iceberg.rows import Rows  # A run that only commits need not import pyarrow.

        files = self.files(within) if files is None else files
        check_readable(files)
        return Rows(self.metadata, self.io, columns).scan(files, within or {}, positions=positions)

    def altered(self, columns: list[Field]) -> "IcebergSnapshot":
        """A field's type can only widen, so a column that changes in another way gets new ids."""
        types = {column.name: column.type for column in columns}
        kept = [each for each in self.columns if schemas.widens(each.type, types.get(each.name, ""))]
        ids = {path: self.layout.field_ids[path] for path in field_paths(kept)}
        if path := min(self.metadata.organised_by - ids.keys(), default=None):
            name = path.replace(PATH_SEPARATOR, ".")
            raise SettingsError(f"The table is or was partitioned or sorted by {name}, so it can only widen.")
        zoneless = [path for path in self.layout.zoneless if path in ids]
        layout = replace(self.layout, field_ids=ids, zoneless=zoneless).with_ids(field_paths(columns))
        altered = copy(self)
        altered.metadata, altered.columns, altered.layout = (
            self._with_columns(columns, layout),
            columns,
            layout,
        )
        # Trino fails on the statistics in a data file whose FLOAT or DECIMAL is narrower than the table's.
        altered.reads_old_files = schemas.widens(
            StructType(self.columns), StructType(columns), only_integers=True
        )
        return altered

    @table_errors()
    def commit(self, commit: Commit) -> None:
        assert self.reads_old_files or len(commit.remove) == len(self._files)
        metadata = self.metadata
        if commit.remove or commit.delete_rows:
            check_unchanged(chain(commit.remove, commit.delete_rows), self._files)
        if commit.add or commit.remove or commit.delete_rows:
            snapshot = NextSnapshot(metadata, self.io).write(
                map(partial(manifests.data_file, metadata), commit.add),
                commit.remove,
                {TRANSACTION: _label(commit.transactions[0])},
                self._delete_files(commit.delete_rows),
                changes_rows=commit.changes_rows,
            )
            metadata = metadata.with_snapshot(snapshot)
        # As a property, a transaction outlives the snapshots, which other engines expire.
        marks = {f"{TRANSACTION}.{each.id}": str(each.version) for each in commit.transactions}
        self._swap(metadata.with_properties(marks))

    def add_columns(self, columns: list[Field], layout: Layout | None) -> None:
        columns = merge(self.columns, columns)
        self._swap(self._with_columns(columns, self.layout.following(layout).with_ids(field_paths(columns))))

    def set_properties(self, properties: Mapping[str, str]) -> None:
        self._swap(self.metadata.with_properties(properties))

    @table_errors()
    def trim_history(self) -> None:
        metadata = self.metadata
        # A removed file's entry has its partition's values, and stays until its manifest is rewritten.
        if manifests.lists_removed_files(metadata, self.io):
            following = NextSnapshot(metadata, self.io, forgets_removed=True)
            metadata = metadata.with_snapshot(following.write([], [], {}, changes_rows=False))
        # Only orphan deletion takes the files of a snapshot that is dropped here, and with them erased rows.
        if CREATED in self.properties or not isinstance(self.catalog, GlueCatalog):
            metadata = metadata.without_old_snapshots() or metadata
        if metadata is not self.metadata:
            self._swap(metadata)

    def _with_columns(self, columns: list[Field], layout: IcebergLayout) -> Metadata:
        schema = self.metadata.schema
        lowered = set(layout.field_ids.values()) if self.catalog.lower_case else schema.lowered
        return self.metadata.with_columns(columns, layout, schema.docs, lowered)

    def _delete_files(self, positions: Mapping[DataFile, Collection[int]]) -> list[ListedFile]:
        """One for each data file, so that the cost of reading it does not grow with the number of commits."""
        if not positions:
            return []
        from tidyload.table.iceberg.rows import position_deletes

        def write(file: DataFile) -> ListedFile:
            content, rows = position_deletes(self.io, file, positions[file])
            uri = f"{self.metadata.location}/data/deletes-{uuid.uuid4()}.parquet"
            S3File(uri, self.catalog.kms_key).put(content)
            return manifests.delete_file(listed[file.path], uri, len(content), rows)

        live = (entry.data_file for entry in manifests.live_entries(self.metadata, self.io))
        paths = {file.path for file in positions}
        listed = {each.file_path: each for each in live if each.file_path in paths}
        return aws.parallel_map(write, positions)

    def _swap(self, metadata: Metadata) -> None:
        self.catalog.swap(self._pointer, metadata.write(self.io), metadata.schema.columns)
        self._committed = metadata


def _label(transaction: Transaction) -> str:
    return f"{transaction.id}={transaction.version}"

"""Reads which files a snapshot has, and writes the manifests of the next snapshot."""

import secrets
import uuid
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from decimal import Decimal
from functools import reduce
from itertools import chain, count, groupby
from typing import Any

import msgspec
from msgspec.structs import replace
from pyiceberg.conversions import to_bytes
from pyiceberg.expressions import (
    AlwaysTrue,
    And,
    BooleanExpression,
    GreaterThanOrEqual,
    LessThanOrEqual,
    Or,
    Reference,
)
from pyiceberg.expressions.literals import literal
from pyiceberg.io import FileIO
from pyiceberg.manifest import DataFile as ListedFile
from pyiceberg.manifest import (
    DataFileContent,
    FileFormat,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriter,
    ManifestWriterV2,
    read_manifest_list,
    write_manifest_list,
)
from pyiceberg.table import ManifestGroupPlanner
from pyiceberg.table.delete_file_index import PATH_FIELD_ID, DeleteFileIndex
from pyiceberg.table.snapshots import Operation, Summary, UpdateMetrics, update_snapshot_summaries
from pyiceberg.typedef import Record
from pyiceberg.types import BooleanType, DecimalType, IcebergType, StringType

from tidyload import aws
from tidyload.state.manifests import Part
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.iceberg.metadata import Metadata
from tidyload.table.iceberg.schemas import Json
from tidyload.table.protocol import Ranges

# Ten manifests of about one size are merged, until they have this many files. So a commit lists few manifests
# however many came before it, and a file's entry is written again at most three times.
MERGE_COUNT = 10
FULL_MANIFEST = 1000
MOST_ENTRIES = 5000  # in a new manifest, and in those that are read at once: each has a file's statistics
_LOWER_BOUNDS, _UPPER_BOUNDS = 10, 11  # their places in a manifest's record of a data file
_EQUALITY_DELETES = (
    "The table has equality deletes, which tidyload cannot apply. A compaction removes them: "
    "wait for the next one, or run OPTIMIZE in Athena."
)


def live_entries(metadata: Metadata, files: FileIO, within: Ranges | None = None) -> Iterator[ManifestEntry]:
    """Those of the data files whose statistics allow that they have such rows."""
    return _data_entries(metadata, files, _manifests(metadata.current, files), within)


def live_files(metadata: Metadata, files: FileIO, within: Ranges | None = None) -> FileSet:
    """The same, each with the delete files that apply to it."""
    manifests = _manifests(metadata.current, files)
    by_position, last_equality_delete = DeleteFileIndex(), 0
    # No delete file is passed over for its statistics, which need not be those of the rows that it deletes.
    for entry in _entries(files, (each for each in manifests if each.content == ManifestContent.DELETES)):
        if entry.data_file.content == DataFileContent.POSITION_DELETES:
            by_position.add_delete_file(entry, entry.data_file.partition)
        else:
            last_equality_delete = max(last_equality_delete, entry.sequence_number or 0)

    def live(entry: ManifestEntry) -> DataFile:
        data, number = entry.data_file, entry.sequence_number or 0
        deletes = by_position.for_data_file(number, data, data.partition)
        file = _listed(metadata, data, deletes)
        return replace(file, unreadable=_EQUALITY_DELETES) if number < last_equality_delete else file

    return FileSet(map(live, _data_entries(metadata, files, manifests, within)))


def appended_since(metadata: Metadata, files: FileIO, version: int) -> list[DataFile] | None:
    """None unless the current snapshot descends from that version by appends and compactions alone."""
    appends, snapshot, oldest = [], metadata.current, metadata.sequence_number + 1
    while snapshot and snapshot.get("sequence-number", 0) > version:
        operation, oldest = snapshot.get("summary", {}).get("operation"), snapshot["sequence-number"]
        if operation not in ("append", "replace"):
            return None
        appends += [snapshot] * (operation == "append")
        snapshot = metadata.snapshots.get(snapshot.get("parent-snapshot-id", -1))
    if (snapshot.get("sequence-number", 0) if snapshot else oldest - 1) != version:
        return None

    def added(snapshot: Json) -> list[DataFile]:
        own = (m for m in _manifests(snapshot, files) if m.added_snapshot_id == snapshot["snapshot-id"])
        entries = (
            entry for each in own if each.has_added_files() for entry in each.fetch_manifest_entry(files)
        )
        return [_listed(metadata, e.data_file) for e in entries if e.status == ManifestEntryStatus.ADDED]

    return [file for some in aws.parallel_map(added, reversed(appends)) for file in some]


def _data_entries(
    metadata: Metadata, files: FileIO, manifests: list[ManifestFile], within: Ranges | None
) -> Iterator[ManifestEntry]:
    def between(name: str, low: Any, high: Any) -> BooleanExpression:
        column = Reference(metadata.model.schema().find_column_name(metadata.layout.field_ids[name]) or name)
        return And(
            GreaterThanOrEqual(term=column, value=literal(low)),
            LessThanOrEqual(term=column, value=literal(high)),
        )

    either = (
        reduce(Or, (between(name, *each) for each in ranges))
        for name, ranges in (within or {}).items()
        if ranges
    )
    planner = ManifestGroupPlanner(metadata.model, files, reduce(And, [AlwaysTrue(), *either]))
    for some in _groups(each for each in manifests if each.content == ManifestContent.DATA):
        yield from chain.from_iterable(planner.plan_manifest_entries(some))


def _entries(files: FileIO, manifests: Iterable[ManifestFile]) -> Iterator[ManifestEntry]:
    for some in _groups(manifests):
        yield from chain.from_iterable(aws.parallel_map(lambda each: each.fetch_manifest_entry(files), some))


def _groups(manifests: Iterable[ManifestFile]) -> Iterator[list[ManifestFile]]:
    """Those to read at once."""
    return aws.packed(manifests, _file_count, MOST_ENTRIES, MOST_ENTRIES)


def _file_count(manifest: ManifestFile) -> int:
    return (manifest.added_files_count or 0) + (manifest.existing_files_count or 0)


def _listed(metadata: Metadata, file: ListedFile, deletes: Collection[ListedFile] = ()) -> DataFile:
    other = next(
        (each.file_path for each in (file, *deletes) if each.file_format != FileFormat.PARQUET), None
    )
    names = metadata.partition_names[file.spec_id]
    return DataFile(
        file.file_path,
        file.file_size_in_bytes,
        file.record_count,
        tuple((name, _partition_text(file.partition[number])) for number, name in enumerate(names)),
        tuple(sorted(each.file_path for each in deletes)),
        other and f"The table's file {other} is not Parquet, which is all that tidyload reads.",
    )


def _partition_text(value: object) -> str | None:
    return None if value is None else str(value).lower() if isinstance(value, bool) else str(value)


def delete_file(target: ListedFile, uri: str, size: int, rows: int) -> ListedFile:
    """Its bounds tell readers that it applies to this one data file."""
    only = {PATH_FIELD_ID: target.file_path.encode()}
    file = ListedFile.from_args(
        content=DataFileContent.POSITION_DELETES,
        file_path=uri,
        file_format=FileFormat.PARQUET,
        partition=target.partition,
        record_count=rows,
        file_size_in_bytes=size,
        lower_bounds=only,
        upper_bounds=only,
    )
    file.spec_id = target.spec_id
    return file


def data_file(metadata: Metadata, part: Part) -> ListedFile:
    schema, spec = metadata.model.schema(), metadata.model.spec()
    found = msgspec.json.decode(part.statistics)
    columns = {int(field_id): stats for field_id, stats in found["columns"].items()}

    def by_id(name: str) -> dict[int, Any]:
        return {field_id: stats[name] for field_id, stats in columns.items() if name in stats}

    def bounds(name: str) -> dict[int, bytes]:
        return {
            field_id: _bound(schema.find_type(field_id), value) for field_id, value in by_id(name).items()
        }

    kinds = (field.field_type for field in spec.partition_type(schema).fields)
    values = zip(kinds, part.partition_values.values(), strict=True)
    file = ListedFile.from_args(
        content=DataFileContent.DATA,
        file_path=part.path,
        file_format=FileFormat.PARQUET,
        partition=Record(*(_partition_value(kind, text) for kind, text in values)),
        record_count=found["rows"],
        file_size_in_bytes=part.size,
        column_sizes=by_id("bytes"),
        value_counts=by_id("values"),
        null_value_counts=by_id("nulls"),
        nan_value_counts=by_id("nans"),
        lower_bounds=bounds("min"),
        upper_bounds=bounds("max"),
        split_offsets=found["offsets"],
    )
    file.spec_id = spec.spec_id
    return file


def _bound(kind: Any, value: Any) -> bytes:
    return to_bytes(kind, Decimal(value) if isinstance(kind, DecimalType) else value)


def _partition_value(kind: IcebergType, text: str | None) -> str | int | None:
    if text is None or isinstance(kind, StringType):
        return text
    return text == "true" if isinstance(kind, BooleanType) else int(text)


class NextSnapshot:
    """Writes the manifests of the snapshot that is to follow the metadata's current one."""

    def __init__(self, metadata: Metadata, files: FileIO, *, forgets_removed: bool = False) -> None:
        """With `forgets_removed`, it also rewrites the manifests that still list files removed earlier."""
        self._metadata, self._files, self._model = metadata, files, metadata.model
        self._forgets_removed = forgets_removed
        self._id, self._summary = secrets.randbits(63), UpdateMetrics()

    def write(
        self,
        added: Iterable[ListedFile],
        removed: Iterable[DataFile],
        notes: dict[str, str],
        deletes: Sequence[ListedFile] = (),
        *,
        changes_rows: bool = True,
    ) -> Json:
        """Returns the snapshot, as a metadata file holds it. `notes` go into its summary.

        Each of `deletes` must have all of its data file's deleted rows, as it replaces the earlier ones.
        """
        metadata, self._removed, self._deleted_from = (
            self._metadata,
            FileSet(removed),
            set(map(_subject, deletes)),
        )
        new_rows = self._added(ManifestContent.DATA, added)
        manifests = [
            *new_rows,
            *self._added(ManifestContent.DELETES, sorted(deletes, key=lambda file: file.spec_id)),
            *self._carried_over(_manifests(metadata.current, self._files)),
        ]

        parent, number = metadata.current or {}, metadata.sequence_number + 1
        uri = f"{metadata.location}/metadata/snap-{self._id}-{uuid.uuid4()}.avro"
        output, parent_id = self._files.new_output(uri), parent.get("snapshot-id")
        with write_manifest_list(2, output, self._id, parent_id, number, "deflate") as writer:
            writer.add_manifests(manifests)
        if self._removed or deletes:
            operation = Operation.OVERWRITE if new_rows else Operation.DELETE
        else:
            operation = Operation.APPEND
        summary = Summary(operation, **self._summary.to_dict(), **notes)
        totals = update_snapshot_summaries(summary, parent.get("summary"))
        return {
            "snapshot-id": self._id,
            **({"parent-snapshot-id": parent_id} if parent else {}),
            "sequence-number": number,
            "timestamp-ms": metadata.now(),
            "manifest-list": uri,
            "summary": {
                "operation": operation.value if changes_rows else "replace",
                **totals.additional_properties,
            },
            "schema-id": self._model.current_schema_id,
        }

    def _added(self, content: ManifestContent, files: Iterable[ListedFile]) -> list[ManifestFile]:
        """Takes the files one at a time, since each holds the statistics of all its columns."""

        def put(writer: ManifestWriter, entry: ManifestEntry) -> None:
            self._summary.add_file(entry.data_file)
            writer.add(entry)

        entries = (
            ManifestEntry.from_args(status=ManifestEntryStatus.ADDED, data_file=file) for file in files
        )
        numbers = count()
        groups = groupby(entries, key=lambda entry: (entry.data_file.spec_id, next(numbers) // MOST_ENTRIES))
        return [self._manifest(content, spec_id, some, put) for (spec_id, _), some in groups]

    def _carried_over(self, manifests: list[ManifestFile]) -> list[ManifestFile]:
        """The parent's manifests, less the entries that this snapshot removes."""
        changed, same, removes = [], [], bool(self._removed)
        for manifest in manifests:
            is_stale = self._forgets_removed and manifest.deleted_files_count
            may_change = removes or (self._deleted_from and manifest.content == ManifestContent.DELETES)
            entries = manifest.fetch_manifest_entry(self._files) if may_change or is_stale else []
            if is_stale or any(self._is_gone(entry.data_file) for entry in entries):
                spec_id = manifest.partition_spec_id
                changed.append(self._manifest(manifest.content, spec_id, entries, self._carry_over))
            else:
                same.append(manifest)
        return changed + self._merged(same)

    def _is_gone(self, file: ListedFile) -> bool:
        """A delete file goes with its data file, or when a new one replaces it."""
        return _target(file) in self._deleted_from or self._removed.get(_subject(file)) is not None

    def _carry_over(self, writer: ManifestWriter, entry: ManifestEntry) -> None:
        file = entry.data_file
        if not self._is_gone(file):
            writer.existing(entry)
            return
        self._summary.remove_file(file)
        if file.content == DataFileContent.DATA:  # Its bounds may be values of a column that was dropped.
            file[_LOWER_BOUNDS] = file[_UPPER_BOUNDS] = None
        writer.delete(entry)

    def _merged(self, manifests: list[ManifestFile]) -> list[ManifestFile]:
        spec_id, alike = self._model.default_spec_id, defaultdict(list)
        for manifest in manifests:
            size = _file_count(manifest)
            if manifest.partition_spec_id == spec_id and 0 < size < FULL_MANIFEST:
                alike[len(str(size)), manifest.content].append(manifest)
        # Each merge has a bounded size, so that a table with thousands of manifests is worked off in steps.
        for content in ManifestContent:
            kinds = (kind for kind in sorted(alike, reverse=True) if kind[1] == content)
            if chosen := next((alike[kind] for kind in kinds if len(alike[kind]) >= MERGE_COUNT), None):
                del chosen[5 * MERGE_COUNT :]
                entries = _entries(self._files, chosen)
                merged = self._manifest(content, spec_id, entries, ManifestWriter.existing)
                manifests = [merged, *(each for each in manifests if each not in chosen)]
        return manifests

    def _manifest(
        self,
        content: ManifestContent,
        spec_id: int,
        entries: Iterable[ManifestEntry],
        put: Callable[[ManifestWriter, ManifestEntry], object],
    ) -> ManifestFile:
        output = self._files.new_output(f"{self._metadata.location}/metadata/{uuid.uuid4()}-m0.avro")
        kind = ManifestWriterV2 if content == ManifestContent.DATA else _DeleteManifestWriter
        with kind(self._model.specs()[spec_id], self._model.schema(), output, self._id, "deflate") as writer:
            for entry in entries:
                put(writer, entry)
        return writer.to_manifest_file()


class _DeleteManifestWriter(ManifestWriterV2):
    """PyIceberg itself writes no delete files."""

    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def _target(file: ListedFile) -> str | None:
    """The one data file that a file of position deletes applies to. Others stay until a compaction."""
    if file.content != DataFileContent.POSITION_DELETES:
        return None
    low, high = ((bounds or {}).get(PATH_FIELD_ID) for bounds in (file.lower_bounds, file.upper_bounds))
    return low.decode(errors="replace") if low and low == high else None


def _subject(file: ListedFile) -> str:
    """The path of the data file that an entry is about."""
    return _target(file) or file.file_path


def lists_removed_files(metadata: Metadata, files: FileIO) -> bool:
    listed = read_manifest_list(files.new_input(now["manifest-list"])) if (now := metadata.current) else ()
    return any(each.deleted_files_count for each in listed)


def _manifests(snapshot: Json | None, files: FileIO) -> list[ManifestFile]:
    """Those that have a file which is still in the table."""
    listed = read_manifest_list(files.new_input(snapshot["manifest-list"])) if snapshot else ()
    return [each for each in listed if each.has_added_files() or each.has_existing_files()]

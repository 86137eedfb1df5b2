"""Reads a data file's rows with today's columns, less those that delete files remove. Needs pyarrow."""

import io
from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg.conversions import partition_to_py
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import ArrowAccessor, ArrowProjectionVisitor, pyarrow_to_schema, schema_to_pyarrow
from pyiceberg.schema import Schema, visit_with_partner
from pyiceberg.types import PrimitiveType

from tidyload import aws
from tidyload.table.errors import table_errors
from tidyload.table.file_set import DataFile
from tidyload.table.iceberg import schemas
from tidyload.table.iceberg.metadata import Metadata
from tidyload.table.protocol import FILE_NUMBER, ROW_POSITION, Ranges, batch_rows
from tidyload.table.streams import BatchStream, plain_schema

_DELETES = pa.schema(
    pa.field(name, kind, nullable=False, metadata={"PARQUET:field_id": str(field_id)})
    for name, kind, field_id in [("file_path", pa.string(), 2147483546), ("pos", pa.int64(), 2147483545)]
)
Bounds = dict[str, tuple[Any, Any]]
"""The least and the greatest value of a row group's texts, and of its times in microseconds, by column."""


class Rows:
    def __init__(self, metadata: Metadata, files: FileIO, names: Sequence[str] | None = None) -> None:
        self._metadata, self._files = metadata, files
        columns = {column.name: column for column in metadata.schema.columns}
        self._columns = [columns[name] for name in (columns if names is None else names)]
        # Fields are found by id, so this schema can spell them as tidyload does.
        encoded, _ = schemas.encode(self._columns, metadata.layout, {})
        self._wanted = Schema.model_validate(encoded)
        self._schema = plain_schema(schema_to_pyarrow(self._wanted, include_field_ids=False))

    def scan(self, files: Iterable[DataFile], within: Ranges, *, positions: bool) -> BatchStream:
        def batches() -> Iterator[pa.RecordBatch]:
            with table_errors():
                # Opening a file fetches its footer, or all of a small one.
                for some in aws.batched(enumerate(files), aws.THREADS):
                    opened = aws.parallel_map(lambda each: self._open(each[1]), some)
                    for (number, file), (stream, deleted) in zip(some, opened, strict=True):
                        for rows, start in self._read(file, _parquet(stream), within):
                            places = pa.arange(start, start + len(rows))
                            if positions:
                                numbers = pa.repeat(pa.scalar(number, pa.int32()), len(rows))
                                rows = pa.record_batch([*rows.columns, numbers, places], schema=schema)
                            yield _without(rows, places, deleted)

        added = [(FILE_NUMBER, pa.int32()), (ROW_POSITION, pa.int64())] if positions else []
        schema = pa.schema([*self._schema, *added])
        return BatchStream(schema, batches())

    def _open(self, file: DataFile) -> tuple[Any, pa.Array]:
        return self._files.new_input(file.path).open(), deleted_positions(self._files, file)

    def _read(
        self, file: DataFile, parquet: pq.ParquetFile, within: Ranges
    ) -> Iterator[tuple[pa.RecordBatch, int]]:
        """Each batch, with the position of its first row."""
        physical = parquet.schema_arrow  # which is built anew each time that it is asked for
        stored = pyarrow_to_schema(
            physical, self._metadata.model.name_mapping(), downcast_ns_timestamp_to_us=True
        )
        wanted = {field.field_id: field.name for field in self._wanted.fields}
        names = {field.name: wanted[field.field_id] for field in stored.fields if field.field_id in wanted}
        # A file that came from a Hive table lacks the columns that it is partitioned by.
        partition, lacking = dict(file.partition), wanted.keys() - stored.field_ids
        projection = ArrowProjectionVisitor(
            stored,
            downcast_ns_timestamp_to_us=True,
            projected_missing_fields={
                field.field_id: partition_to_py(field.field_type, value)
                for field in self._wanted.fields
                if field.field_id in lacking and isinstance(field.field_type, PrimitiveType)
                if (value := partition.get(field.name)) is not None
            },
            allow_timestamp_tz_mismatch=True,
        )
        leaves, size, end = _leaves(parquet, names), batch_rows(self._columns, [file]), 0
        for number in range(parquet.num_row_groups):
            group = parquet.metadata.row_group(number)
            start, end = end, end + group.num_rows
            if within and not _may_match(_bounds(group, physical, names), within):
                continue
            for batch in parquet.reader.iter_batches(size, [number], leaves, use_threads=False):
                values = visit_with_partner(self._wanted, batch, projection, ArrowAccessor(stored))
                yield pa.RecordBatch.from_struct_array(values).cast(self._schema), start
                start += len(batch)


def deleted_positions(files: FileIO, file: DataFile) -> pa.Array:
    positions = [
        listed["pos"].filter(pc.equal(listed["file_path"], file.path))
        for uri in file.position_deletes
        for listed in _parquet(files.new_input(uri).open()).iter_batches(
            columns=_DELETES.names, use_threads=False
        )
    ]
    return pa.chunked_array(positions, pa.int64()).combine_chunks()


def position_deletes(files: FileIO, file: DataFile, positions: Iterable[int]) -> tuple[bytes, int]:
    """A delete file with these positions and those that are deleted already, and its number of rows."""
    every = (
        pa.concat_arrays([deleted_positions(files, file), pa.array(positions, pa.int64())]).unique().sort()
    )
    rows, content = pa.table([pa.repeat(file.path, len(every)), every], schema=_DELETES), io.BytesIO()
    pq.write_table(rows, content, store_schema=False)
    return content.getvalue(), len(every)


def _parquet(stream: Any) -> pq.ParquetFile:
    return pq.ParquetFile(stream, pre_buffer=False, coerce_int96_timestamp_unit="us")


def _without(rows: pa.RecordBatch, places: pa.Array, deleted: pa.Array) -> pa.RecordBatch:
    if not len(deleted) or not len(rows):
        return rows
    near = deleted.filter(pc.and_(pc.greater_equal(deleted, places[0]), pc.less_equal(deleted, places[-1])))
    return rows.filter(pc.invert(pc.is_in(places, near)))


def _may_match(bounds: Bounds, within: Ranges) -> bool:
    return all(
        any(low <= bounds[name][1] and bounds[name][0] <= high for low, high in ranges)
        for name, ranges in within.items()
        if name in bounds and ranges
    )


def _leaves(parquet: pq.ParquetFile, names: Collection[str]) -> list[int]:
    """The Parquet columns of these fields. To choose by name would take `a.b` for a field of `a`."""
    return [number for number, path in enumerate(parquet.reader.column_paths) if path[0] in names]


def _bounds(group: pq.RowGroupMetaData, schema: pa.Schema, names: dict[str, str]) -> Bounds:
    found = {}
    for column in map(group.column, range(group.num_columns)):
        name, stats = column.path_in_schema, column.statistics
        if name in names and stats is not None and stats.has_min_max:
            kind = schema.field(name).type
            if pa.types.is_timestamp(kind) and kind.unit == "us" and column.physical_type == "INT64":
                found[names[name]] = stats.min_raw, stats.max_raw
            elif stats.logical_type.type == "STRING":
                found[names[name]] = stats.min, stats.max
    return found

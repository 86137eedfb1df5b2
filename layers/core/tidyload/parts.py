"""Gathers rows into few, large Parquet files in the table's folder."""

import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from tidyload import aws
from tidyload.columns import OWN_COLUMNS
from tidyload.locations import Location
from tidyload.manifests import Part

ROW_GROUP_BYTES = 32 << 20
PART_BYTES = 256 << 20
_OWN_NAMES = [field["name"] for field in OWN_COLUMNS]


class PartWriter:
    """Rows stay in memory up to a row group, so a writer that is dropped early has cost nothing."""

    def __init__(self, table: Location, batch: int, folder: Path) -> None:
        self._table, self._batch, self._folder = table, batch, folder
        self._held: list[pa.Table] = []
        self._held_bytes = 0
        self._writer: pq.ParquetWriter | None = None
        self._path = folder
        self._rows = 0
        self._parts: list[Part] = []

    def add(self, rows: pa.Table) -> None:
        if rows.num_rows:
            self._held.append(rows)
            self._held_bytes += rows.nbytes
        if self._held_bytes >= ROW_GROUP_BYTES:
            self._write_row_group()

    def absorb(self, other: "PartWriter") -> None:
        """Take over all of another writer's rows."""
        if other._writer or other._parts:
            self._parts += other.close()
        for rows in other._held:
            self.add(rows)

    def close(self) -> list[Part]:
        self._write_row_group()
        self._upload()
        return self._parts

    def discard(self) -> None:
        """Parts that were uploaded stay as orphans, which no commit names."""
        if self._writer:
            self._writer.close()
            self._path.unlink()

    def _write_row_group(self) -> None:
        if not self._held:
            return
        open_columns = [self._writer.schema.empty_table()] if self._writer else []
        rows = pa.concat_tables(open_columns + self._held, promote_options="permissive")
        rows = rows.select([name for name in rows.column_names if name not in _OWN_NAMES] + _OWN_NAMES)
        self._held, self._held_bytes = [], 0
        if self._writer and not self._writer.schema.equals(rows.schema):
            self._upload()
        if self._writer is None:
            # The name is unique to the attempt, so a late attempt never overwrites a committed file.
            self._path = self._folder / f"part-{self._batch:08}-{uuid.uuid4()}.snappy.parquet"
            self._writer = pq.ParquetWriter(self._path, rows.schema, compression="snappy", store_schema=False)
        self._writer.write_table(rows)
        self._rows += rows.num_rows
        if self._path.stat().st_size >= PART_BYTES:
            self._upload()

    def _upload(self) -> None:
        if self._writer is None:
            return
        self._writer.close()
        with self._path.open("rb") as body:
            aws.s3().put_object(
                Bucket=self._table.bucket, Key=self._table.prefix + self._path.name, Body=body
            )
        self._parts.append(Part(self._path.name, self._path.stat().st_size, {"numRecords": self._rows}))
        self._path.unlink()
        self._writer, self._rows = None, 0

"""Turns the bytes of one file into rows. Calls no service, so any failure here is the file's own."""

import gzip
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import BinaryIO

import pyarrow as pa
import pyarrow.csv
import pyarrow.parquet

from tidyload.columns import RESCUED, Field
from tidyload.errors import FileFault
from tidyload.read_options import ReadOptions


@dataclass(frozen=True)
class SourceFile:
    uri: str
    path: str  # below the source
    size: int
    modified: datetime
    open: Callable[[], BinaryIO]  # a new seekable reader of a local copy, at each call


@dataclass(frozen=True)
class Chunk:
    table: pa.Table  # the data columns that these rows have, then _rescued_data
    fields: list[Field]  # those data columns, as the Delta table must hold them


def read(file: SourceFile, options: ReadOptions, columns: list[Field]) -> Iterator[Chunk]:
    """The file's rows, fitted to the table's data `columns`. Raises FileFault, perhaps part-way."""
    try:
        table = _parse(file, options)
    except (ValueError, OSError, EOFError) as error:
        raise FileFault(f"The file cannot be read ({type(error).__name__}).") from error
    known = {field["name"].lower(): field for field in columns}
    names = [re.sub(r"[ \t\r\n,;{}()=]", "_", name.strip()) for name in table.column_names]
    fields = [
        known.get(name.lower(), {"name": name, "type": "string", "nullable": True, "metadata": {}})
        for name in names
    ]
    table = table.rename_columns([field["name"] for field in fields]).cast(arrow_schema(fields))
    yield Chunk(table.append_column(RESCUED, pa.nulls(len(table), pa.string())), fields)


def arrow_schema(fields: list[Field]) -> pa.Schema:
    return pa.schema([(field["name"], pa.string()) for field in fields])


def _parse(file: SourceFile, options: ReadOptions) -> pa.Table:
    with file.open() as stream:
        data = stream.read()
    if data.startswith(b"\x1f\x8b"):
        data = gzip.decompress(data)
    kind = options.format or file.path.removesuffix(".gz").rpartition(".")[2]
    if kind == "parquet":
        return pyarrow.parquet.read_table(pa.BufferReader(data))
    if kind == "csv":
        as_text = pyarrow.csv.ConvertOptions(default_column_type=pa.string(), strings_can_be_null=True)
        return pyarrow.csv.read_csv(pa.BufferReader(data), convert_options=as_text)
    rows = [json.loads(line) for line in data.splitlines() if line.strip()]
    names = dict.fromkeys(name for row in rows for name in row)
    return pa.table({name: pa.array([_text(row.get(name)) for row in rows], pa.string()) for name in names})


def _text(value: object) -> str | None:
    return value if value is None or isinstance(value, str) else json.dumps(value)

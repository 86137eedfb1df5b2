"""ORC."""

import io
import os
import zlib
from collections.abc import Callable, Iterator
from functools import cache, partial
from importlib.resources import files
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.orc

from tidyload.config.read_options import ReadOptions
from tidyload.reading import limits, source
from tidyload.reading.batch import Batch, Expected
from tidyload.reading.containers import compression, signatures
from tidyload.reading.containers.compression import read_exactly, read_varint
from tidyload.reading.typed import batching
from tidyload.reading.typed.calendars import Calendar
from tidyload.reading.values import typed_values

# The ORC library cannot read a timestamp without time zone files, which a host need not have.
os.environ.setdefault("TZDIR", str(files("tzdata") / "zoneinfo"))

_CALENDAR_FIELD, _HYBRID, _GREGORIAN = 11, 1, 2  # in the footer's protobuf message
_DECOMPRESSORS: dict[str, Callable[[bytes, int], bytes]] = {
    "ZLIB": lambda data, most: zlib.decompressobj(-zlib.MAX_WBITS).decompress(data, most),
    "SNAPPY": compression.snappy_block,
    "LZ4": compression.lz4_block,
    "ZSTD": lambda data, most: compression.zstd_decompressor().decompress(data, most),
}


def batches(file: source.SourceFile, options: ReadOptions, expected: Expected) -> Iterator[Batch]:
    with source.seekable_content(file) as stream:
        orc = pyarrow.orc.ORCFile(stream)
        schema = orc.schema
        limits.check_columns(len(schema))
        _check_layout(orc)
        if not orc.nrows:
            stripes = (orc.read_stripe(index) for index in range(orc.nstripes))
            if any(map(len, stripes)) or (not orc.nstripes and orc.content_length > len("ORC")):
                raise ValueError("data that the footer does not count")
            yield batching.no_rows(schema)
            return
        calendar = Calendar(is_hybrid=cache(partial(_is_hybrid, orc, stream)))
        for batch in _record_batches(orc, stream):
            columns = [(name, _gregorian(batch[index], calendar)) for index, name in enumerate(schema.names)]
            nanoseconds = dict(enumerate(batch.columns[len(schema) :]))  # from `_with_far_times`
            yield batching.batch(len(batch), columns, options, nanoseconds)


def _check_layout(orc: pyarrow.orc.ORCFile) -> None:
    """Of two joined files, the library would read the first one's data by the second one's footer."""
    tail = orc.stripe_statistics_length + orc.file_footer_length + orc.file_postscript_length + 1
    if orc.file_length - tail > orc.content_length + len("ORC"):  # writers differ on counting that header
        raise ValueError("bytes that the footer does not describe")


def _gregorian(values: pa.Array, calendar: Calendar) -> pa.Array:
    if batching.has_type(values, "date32", "timestamp[us"):
        return typed_values.map_leaves(values, calendar.to_gregorian)
    return values


def _record_batches(orc: pyarrow.orc.ORCFile, stream: IO[bytes]) -> Iterator[pa.RecordBatch]:
    done = 0
    try:
        if all(pa.types.is_primitive(field.type) for field in orc.schema):
            rows = max(1, batching.batch_bytes() // (8 * len(orc.schema) + 8))
        else:
            rows = batching.rows_at_once(next(orc.iter_batches(1)).nbytes)
        for batch in batching.gathered(orc.iter_batches(min(rows, batching.MANY_ROWS)), orc.nrows):
            done += len(batch)
            yield batch
    except pa.ArrowInvalid as error:
        if "nanosecond" not in str(error):
            raise
        yield from batching.gathered(_with_far_times(orc.schema, stream, done), orc.nrows - done)


def _with_far_times(schema: pa.Schema, stream: Any, start: int) -> Iterator[pa.RecordBatch]:
    """Arrow reads ORC times as nanoseconds, which cannot hold a warehouse's usual 9999-12-31.

    Each column comes twice: in microseconds, and then with only the digits after those as its times.
    """
    import pyorc

    if any("sparse_union<" in str(field.type) for field in schema):  # pyorc does not tell a value's branch.
        raise signatures.not_readable("an ORC file with both a union and a time outside 1677 to 2262")

    def rows(time: Callable[[int, int, object], int]) -> Any:
        converters: Any = {
            pyorc.TypeKind.TIMESTAMP: _converter(time),
            pyorc.TypeKind.DATE: _converter(lambda days: days),
        }
        reader = pyorc.Reader(stream, batch_size=batching.FEW_ROWS, converters=converters)
        reader.seek(start)
        return reader

    times = rows(lambda seconds, nanoseconds, _: seconds * 1_000_000 + nanoseconds // 1000)
    digits = rows(lambda seconds, nanoseconds, _: nanoseconds % 1000)
    fine = pa.struct(schema)
    coarse, count = typed_values.map_leaves(pa.nulls(0, fine), _in_microseconds).type, 1
    while found := list(islice(times, count)):
        columns = [*pa.array(found, coarse).flatten(), *pa.array(list(islice(digits, count)), fine).flatten()]
        piece = pa.RecordBatch.from_arrays(columns, schema.names * 2)
        count = batching.rows_at_once(piece.get_total_buffer_size() // len(piece))
        yield piece


def _converter(convert: Callable[..., int]) -> type:
    return type("Converter", (), {"from_orc": staticmethod(convert), "to_orc": None})


def _in_microseconds(leaf: pa.Array) -> pa.Array:
    return leaf.cast(pa.timestamp("us", leaf.type.tz)) if pa.types.is_timestamp(leaf.type) else leaf


def _is_hybrid(orc: pyarrow.orc.ORCFile, stream: IO[bytes]) -> bool:
    """Neither library reports the footer's calendar. Before that field existed, Java wrote the hybrid one."""
    footer, calendar = io.BytesIO(_footer(orc, stream)), None
    while footer.tell() < len(footer.getbuffer()):
        field, wire_type = divmod(read_varint(footer), 8)
        if wire_type not in (0, 2):  # a number, or a length and that many bytes
            raise ValueError("not an ORC footer")
        number = read_varint(footer)
        if wire_type == 2:
            footer.seek(number, io.SEEK_CUR)
        elif field == _CALENDAR_FIELD:
            calendar = number
    return calendar == _HYBRID or (calendar != _GREGORIAN and orc.writer == "ORC_JAVA")


def _footer(orc: pyarrow.orc.ORCFile, stream: IO[bytes]) -> bytes:
    stream.seek(orc.file_length - 1 - orc.file_postscript_length - orc.file_footer_length)
    stored = read_exactly(stream, orc.file_footer_length)
    if orc.compression == "UNCOMPRESSED":
        return stored
    if orc.compression not in _DECOMPRESSORS:
        raise signatures.not_readable(f"an ORC file with dates before 1582 and {orc.compression} compression")
    chunks, footer = io.BytesIO(stored), b""
    while header := chunks.read(3):
        size, is_plain = divmod(int.from_bytes(header, "little"), 2)
        chunk = read_exactly(chunks, size)
        footer += chunk if is_plain else _DECOMPRESSORS[orc.compression](chunk, orc.compression_size)
    return footer

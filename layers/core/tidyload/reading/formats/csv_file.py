"""CSV, a block at a time. Arrow reads each block that is well formed; `Dialect` reads the others."""

from collections.abc import Iterator
from itertools import zip_longest
from typing import Any, NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tidyload.read_options import ReadOptions
from tidyload.reading import arrays, json_values, limits, source
from tidyload.reading.batch import CORRUPT_RECORD, Batch, Expected, Form
from tidyload.reading.formats import cells, csv_layout
from tidyload.reading.formats.csv_dialect import Dialect, OpenQuote, Record, dialect
from tidyload.reading.formats.csv_layout import Layout
from tidyload.reading.source import Text

_AS_TEXT = pyarrow.csv.ConvertOptions(
    default_column_type=pa.string(),
    null_values=[""],
    strings_can_be_null=True,
    quoted_strings_can_be_null=False,
    check_utf8=False,  # the decoder has
)


class _Block(NamedTuple):
    columns: list[pa.Array]
    corrupt: pa.Array | None = None


def batches(file: source.SourceFile, options: ReadOptions, expected: Expected) -> Iterator[Batch]:
    with source.text(file, options.encoding) as text:
        layout = csv_layout.find(text, options, expected.names)
        if layout is None:
            return
        text.drop(layout.start)
        any_rows = False
        for block in _blocks(text, layout, options):
            batch = _batch(block, layout, options)
            if batch.rows:
                any_rows = True
                yield batch
        if not any_rows:
            yield cells.batch(0, Form.TEXT, layout.names, [], [])


def _blocks(text: Text, layout: Layout, options: ReadOptions) -> Iterator[_Block]:
    style = layout.dialect
    while text.window or not text.ended:
        end = text.whole_lines()
        lines = text.window[: _outside_quotes(text.window, end, style.quote)]
        if lines and (block := _with_arrow(lines, style, layout.width)):
            yield block
            text.drop(len(lines))
        elif end:
            records, stop = _split(text.window, end, style)
            if options.escape is None and _needs_backslash(text.window, end, style, records, stop):
                style = dialect(style.sep, style.quote, "\\", style.comment, style.spaced)
                continue
            if stop and (
                not stop.may_close or text.ended or len(text.window) - stop.start > limits.MAX_RECORD_BYTES
            ):
                raise csv_layout.open_quote(text, stop, too_long=stop.may_close and not text.ended)
            yield from _from_records(text.window, records)
            text.drop(stop.start if stop else end)
        if not text.ended:
            text.grow()


def _outside_quotes(window: str, end: int, quote: str) -> int:
    """The last line end that is probably not inside a quoted field."""
    if end == len(window) or not quote or quote not in window:
        return end
    cut, quotes = end, window.count(quote, 0, end)
    for _ in range(1000):
        if quotes % 2 == 0 or not cut:
            break
        earlier = window.rfind("\n", 0, cut - 1) + 1
        cut, quotes = earlier, quotes - window.count(quote, earlier, cut)
    return cut if cut and quotes % 2 == 0 else end


def _split(window: str, end: int, style: Dialect) -> tuple[list[Record], OpenQuote | None]:
    records: list[Record] = []
    try:
        for record in style.records(window, 0, end):
            if record.cells != [None]:
                records.append(record)
    except OpenQuote as stop:
        return records, stop
    return records, None


def _needs_backslash(
    window: str, end: int, style: Dialect, records: list[Record], stop: OpenQuote | None
) -> bool:
    """Spark writes a quote as \\". A block is read so only if that mends everything that is wrong with it."""

    def is_broken(records: list[Record], stop: OpenQuote | None) -> bool:
        return any(record.cells is None for record in records) or bool(
            stop and (not stop.may_close or end == len(window))
        )

    if style.escape or not style.quote or "\\" + style.quote not in window or not is_broken(records, stop):
        return False
    return not is_broken(
        *_split(window, end, dialect(style.sep, style.quote, "\\", style.comment, style.spaced))
    )


def _with_arrow(lines: str, style: Dialect, width: int) -> _Block | None:
    sep = style.sep or "\x1f"
    if len(sep) > 1 or not (sep + style.quote + style.escape).isascii() or (not style.sep and sep in lines):
        return None
    if style.comment and (
        lines.startswith(style.comment) or any(end + style.comment in lines for end in "\r\n")
    ):
        return None
    quoted = bool(style.quote) and style.quote in lines
    if lines.startswith("\ufeff") or (
        quoted and style.spaced
    ):  # Arrow would drop the one and misread the other
        return None
    data = (lines.replace(sep + " ", sep) if style.spaced else lines).encode()
    # Arrow lets an open quote swallow the rows after it, and drops a quote that text follows.
    if quoted and not arrays.contains(data, style.well_formed):
        return None
    uneven: list[tuple[int, str]] = []

    def set_aside(row: Any) -> str:
        uneven.append((row.number - 1, row.text))
        return "skip"

    table = pyarrow.csv.read_csv(
        pa.BufferReader(data),
        pyarrow.csv.ReadOptions(
            use_threads=False, block_size=len(data) + 1, column_names=list(map(str, range(width)))
        ),
        pyarrow.csv.ParseOptions(
            delimiter=sep,
            quote_char=quoted and style.quote,
            newlines_in_values=quoted,
            invalid_row_handler=set_aside,
        ),
        _AS_TEXT,
    )
    columns = [arrays.single(column) for column in table.columns]
    return (
        _put_back(columns, uneven, dialect(style.sep, style.quote, style.escape, ""))
        if uneven
        else _Block(columns)
    )


def _put_back(columns: list[pa.Array], uneven: list[tuple[int, str]], style: Dialect) -> _Block | None:
    """Return the short and long rows to their places among the others."""
    text = "\n".join(row for _, row in uneven)
    rows = [record.cells or [] for record in style.records(text, 0, len(text))]
    even, total = len(columns[0]), len(columns[0]) + len(rows)
    if max(map(len, rows)) > len(columns) and max(map(len, rows)) * total > 4 * limits.BATCH_CELLS:
        return None
    places = bytearray(total)
    for place, _ in uneven:
        places[place] = 1
    mask = pa.Array.from_buffers(pa.uint8(), total, [None, pa.py_buffer(places)]).cast(pa.bool_())
    others = pc.invert(mask)
    order = pc.if_else(mask, pc.add(arrays.offsets(mask)[:-1], even), arrays.offsets(others)[:-1])
    return _Block(
        [
            arrays.spread(odd, mask)
            if usual is None
            else pa.concat_arrays([usual, pa.nulls(len(rows), pa.string()) if odd is None else odd]).take(
                order
            )
            for usual, odd in zip_longest(columns, _transpose(rows))
        ]
    )


def _transpose(rows: list[list[str | None]]) -> list[pa.Array]:
    limits.check_columns(max(map(len, rows)))
    return [pa.array(column, pa.string()) for column in zip_longest(*rows)]


def _from_records(window: str, records: list[Record]) -> Iterator[_Block]:
    step = max(1, limits.BATCH_CELLS // max((len(record.cells or [None]) for record in records), default=1))
    for start in range(0, len(records), step):
        part = records[start : start + step]
        corrupt = [None if cells else window[first:last].rstrip("\r\n") for cells, first, last in part]
        yield _Block(_transpose([record.cells or [None] for record in part]), pa.array(corrupt, pa.string()))


def _batch(block: _Block, layout: Layout, options: ReadOptions) -> Batch:
    columns, corrupt = block
    blank = _blank_rows(columns if corrupt is None else [*columns, corrupt])
    if blank is not None:
        kept = pc.invert(blank)
        columns = [column.filter(kept) for column in columns]
        corrupt = None if corrupt is None else corrupt.filter(kept)
    if options.null_value is not None:
        null = pa.scalar(options.null_value)
        columns = [arrays.only(column, pc.not_equal(column, null)) for column in columns]
    rescued = (
        [] if corrupt is None or arrays.all_null(corrupt) else [(CORRUPT_RECORD, json_values.quote(corrupt))]
    )
    return cells.batch(len(columns[0]), Form.TEXT, layout.names, columns, rescued)


def _blank_rows(columns: list[pa.Array]) -> arrays.Mask:
    blank = None
    for column in columns:
        empty = pc.or_kleene(column.is_null(), arrays.blank(column))
        blank = empty if blank is None else pc.and_(blank, empty)
        if not blank.true_count:
            return None
    return blank

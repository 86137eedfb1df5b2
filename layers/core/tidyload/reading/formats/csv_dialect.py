"""Splits CSV text into records in any dialect. Slow beside Arrow, but it knows where each record begins."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import NamedTuple

from tidyload.reading import limits

LINE = re.compile(r"([^\r\n]*)(?:\r\n?|\n|\Z)")
_LINE_ENDS = re.compile(r"[\r\n]+")


class Record(NamedTuple):
    cells: list[str | None] | None  # None where text follows a closing quote; a cell is None if it is empty
    start: int
    end: int


class Patterns(NamedTuple):
    """In RE2's syntax. The first two are what Arrow reads just as `Dialect.records` does."""

    block: str
    line: str
    malformed_line: str


class OpenQuote(Exception):
    """A quoted field does not end, or ends on a later line in the middle of a field."""

    def __init__(self, start: int, may_close: bool) -> None:
        self.start, self.may_close = start, may_close


@dataclass(frozen=True)
class Dialect:
    sep: str  # empty for a file of one column
    quote: str
    escape: str  # empty where only doubling escapes a quote
    comment: str
    spaced: bool  # a space follows each separator

    @cached_property
    def _quoted(self) -> re.Pattern[str]:
        quote, escape = re.escape(self.quote), re.escape(self.escape)
        body = rf"(?:[^{quote}{escape}]++|{quote}{quote}" + (rf"|{escape}.)*+" if escape else ")*+")
        return re.compile(rf"{' *' if self.spaced else ''}{quote}({body})({quote}?)", re.DOTALL)

    @cached_property
    def _field_end(self) -> re.Pattern[str]:
        sep = re.escape(self.sep) + (" ?" if self.spaced else "") if self.sep else "(?!)"
        return re.compile(rf"({sep})|\r\n?|\n|\Z")

    @cached_property
    def patterns(self) -> Patterns:
        quote, sep, escape = (
            "".join(f"\\x{ord(each):02x}" for each in part) for part in (self.quote, self.sep, self.escape)
        )
        quoted = rf"{quote}(?:[^{quote}{escape}]|{quote}{quote})*{quote}"
        field = rf"(?:{quoted}|[^{quote}{sep}\r\n][^{sep}\r\n]*|)"
        before = f"(?:{field}{sep})*" if sep else ""
        return Patterns(
            block=rf"\A(?:{field}[{sep}\r\n])*{field}\z",
            line=rf"\A{before}{field}\r?\z",
            malformed_line=rf"\A{before}{quoted} *[^{quote}{sep}\s][^\r]*\r?\z",
        )

    def records(self, text: str, position: int, end: int) -> Iterator[Record]:
        while position < end:
            line = LINE.match(text, position, end)
            assert line
            if not line[1]:  # any number of empty lines is one blank record
                after = _LINE_ENDS.match(text, position, end)
                assert after
                yield Record([None], position, after.end())
                position = after.end()
                continue
            if self.comment and line[1].startswith(self.comment):
                position = line.end()
                continue
            if self.quote and self.quote in line[1]:
                record = self._with_quotes(text, position, line.end(), end)
            else:
                bare = line[1].replace(self.sep + " ", self.sep) if self.spaced else line[1]
                cells = bare.split(self.sep, limits.MAX_COLUMNS) if self.sep else [bare]
                record = Record([cell or None for cell in cells], position, line.end())
            yield record
            position = record.end

    def _with_quotes(self, text: str, start: int, line_end: int, end: int) -> Record:
        cells: list[str | None] = []
        position = start
        while True:
            quoted = self._quoted.match(text, position, end)
            after = quoted.end() if quoted else position
            boundary = self._field_end.search(text, after, end)
            assert boundary
            rest = text[after : boundary.start()]
            if not quoted:
                cells.append(rest or None)
            elif not quoted[2]:
                raise OpenQuote(start, may_close=True)
            elif not rest.strip(" \t"):
                cells.append(self._unescape(quoted[1]))
            elif after > line_end:
                raise OpenQuote(start, may_close=False)
            else:
                return Record(None, start, line_end)
            position = boundary.end()
            del cells[limits.MAX_COLUMNS + 1 :]  # one too many is enough to have the file refused
            if boundary[1] is None:
                return Record(cells, start, position)

    def _unescape(self, text: str) -> str:
        if self.escape and self.escape in text:
            quote, escape = re.escape(self.quote), re.escape(self.escape)
            return re.sub(rf"{escape}([{quote}{escape}])|{quote}({quote})", r"\1\2", text)
        return text.replace(self.quote * 2, self.quote)


@lru_cache(maxsize=256)
def dialect(sep: str, quote: str, escape: str, comment: str, spaced: bool = False) -> Dialect:
    """One instance for each dialect, so that its patterns are compiled once."""
    return Dialect(sep, quote, "" if escape == quote else escape, comment, spaced)

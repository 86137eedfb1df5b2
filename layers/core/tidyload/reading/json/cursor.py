"""Finds the records in JSON text: on lines, run together, pretty-printed, in an array or in a wrapper."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace

from tidyload.errors import Cause, FileFault, FileTooLarge
from tidyload.reading import limits
from tidyload.reading.json.records import Record
from tidyload.reading.source import Text
from tidyload.reading.values import json_values

_SPACE = re.compile(r"[ \t\r\n]*")
_BETWEEN = re.compile(r"[ \t\r\n,\ufeff\x1e]*")
_RECORD_END = re.compile(r'[\r\n]|(?<=\})(?=\{")')
_WRAPPER = re.compile(r"\{.*\[\s*")
_ITEM = re.compile(r"\r?\n\{.*\}(?:,|\s*\]|\s*\Z)")
_LOOK_AHEAD = 65_536  # enough to see whether the next line goes on with a malformed one
_MORE_LINES = re.compile(r"\r?\n[ \t]+\S")
_NEXT_LINE = re.compile(r'\s*(?:[",:\]}]|\{.*\}[ \t]*(?:,|\s*[\]}]))')
_INNER_LINE = re.compile(r'"[^"]*"\s*:.*[\[{,]\s*|[\]}][\]},\s]*')
_KEY = re.compile(r'[\s,]*("(?:[^"\\]|\\.){0,2000}")\s*:\s*')
_MIN_RUN = 16  # fewer items are not worth a batch of their own


@dataclass(frozen=True)
class Run:
    """Consecutive items of an array, as valid JSON text. They can be parsed together, like JSON lines."""

    lines: bytes  # the items, with a line break between them
    size: int  # as `Record.size` counts

    def records(self) -> list[Record]:
        return [Record.of(bytes(item).decode()) for item in json_values.valid_values(self.lines) or ()]


Item = Record | Run


class Cursor:
    """A position in a file's JSON text. Each method that reads a value moves past it."""

    def __init__(self, text: Text) -> None:
        self.text = text
        self.found_path = False
        self.position = 0
        self._error_at = 0  # how far from its start the last malformed value was still valid
        self._no_runs_before = 0  # an offset in the file

    def release(self) -> None:
        """Let go of what has been read."""
        self.text.drop(self.position)
        self.position = 0

    def _read_on(self) -> None:
        self.release()
        self.text.grow()

    def peek(self, skipping: re.Pattern[str] = _BETWEEN) -> str:
        """The next character that matters, or nothing at the end."""
        while True:
            self.position = json_values.skip(skipping, self.text.window, self.position)
            if self.position < len(self.text.window) or self.text.ended:
                return self.text.window[self.position : self.position + 1]
            self._read_on()

    def _value(self) -> str | None:
        """The value that starts here, or None if it is malformed."""
        while True:
            window, start = self.text.window, self.position
            try:
                end = json_values.SCANNER.raw_decode(window, start)[1]
            except json.JSONDecodeError as error:
                cut_off = error.pos > len(window) - 16 or error.msg.startswith("Unterminated")
                if self.text.ended or not cut_off:
                    self._error_at = error.pos - start
                    return None
            else:
                # A number at the edge of the window may have more digits.
                if end < len(window) - 2 or self.text.ended:
                    self.position = end
                    return window[start:end]
            self._read_on()

    def _whole_value(self) -> str:
        if (value := self._value()) is None:
            raise self._broken()
        return value

    def _broken(self) -> FileFault:
        return FileFault(
            f"The JSON that starts on line {self.text.line(self.position):,} is malformed or cut short, and "
            "it is unclear where the next record begins.",
            Cause.DAMAGED,
        )

    def record(self) -> Iterator[Record]:
        """The record that starts here, or the records of an array that does, outside any other value."""
        self._error_at = 0
        try:
            value = self._value() if self.peek() in "{[" else None
        except FileTooLarge as fault:
            raise self._with_record_path(fault) from None
        if value is None:
            yield self._malformed()
        elif value.startswith("{"):
            yield Record(value)
        else:
            items = [bytes(item).decode() for item in json_values.items(value.encode())]
            are_objects = all(item.startswith("{") for item in items)
            yield from map(Record, items) if are_objects else [Record.corrupt(value)]

    def _malformed(self) -> Record:
        """The rest of this line, unless it is part of a value that spans lines, whose end is unknown."""
        # Python's JSON errors count the lines from the window's start, so a short window keeps them cheap.
        if self.position > 16_384:
            self.release()
        while True:
            end = _RECORD_END.search(self.text.window, self.position + 1)
            if self.text.ended or (end and len(self.text.window) - end.end() > _LOOK_AHEAD):
                break
            self._read_on()
        window = self.text.window
        stop = end.start() if end else len(window)
        line = window[self.position : stop]
        before = window[self.position - 1 : self.position]
        indented = before in (" ", "\t")
        continues = line.startswith(("{", "[")) and not indented and _MORE_LINES.match(window, stop)
        if line.strip() == "{" or continues or (_WRAPPER.fullmatch(line) and _ITEM.match(window, stop)):
            raise self._broken()
        is_valid_so_far = self._error_at > len(line) and window[stop : stop + 1] in ("\r", "\n")
        is_inner = _INNER_LINE.fullmatch(line) and (before in ("", "\r", "\n") or indented)
        # Only inside an array can a whole object follow a comma.
        in_array = line.rstrip().endswith(",") and bool(window[stop : self.position + self._error_at].strip())
        if is_inner or in_array or (is_valid_so_far and _NEXT_LINE.match(window, stop)):
            raise self._broken()
        self.position = stop
        return Record.corrupt(line)

    def array(self) -> Iterator[Item]:
        self.position += 1
        while self.peek() != "]":
            yield self._run() or Record.of(self._whole_value())
        self.position += 1

    def _run(self) -> Run | None:
        """The objects from here to the last one that is whole in the window, if a quick guess finds them."""
        text = self.text
        if text.dropped + self.position < self._no_runs_before:
            return None
        if not text.ended and len(text.window) - self.position < limits.BLOCK_BYTES // 2:
            self._read_on()
        for end in _likely_ends(text.window, self.position, text.ended):
            items = json_values.valid_items(f"[{text.window[self.position : end]}]".encode())
            if items and len(items) >= _MIN_RUN:
                start, self.position = self.position, end
                return Run(b"\n".join(items), end - start + 32 * len(items))
        # No more guesses in this window. Otherwise each item would cost a scan of it.
        self._no_runs_before = text.dropped + len(text.window)
        return None

    def names(self) -> Iterator[str]:
        """The names in the object that starts here. The caller reads each one's value."""
        self.position += 1
        while (first := self.peek()) != "}":
            if first != '"':
                raise self._broken()
            name = json_values.parse_name(self._whole_value())
            if self.peek(_SPACE) != ":":
                raise self._broken()
            self.position += 1
            self.peek(_SPACE)
            yield name
        self.position += 1

    def wrapped(self, path: str) -> Iterator[Item]:
        """The records at `path` in the object that starts here. The first carries what lies beside them."""
        beside: list[tuple[str, str]] = []
        first: Record | None = None
        held: list[Item] = []
        size = 0
        for record in self._descend(path, "", beside):
            size += record.size
            if first:
                held.append(record)
            elif isinstance(record, Run):
                end = json_values.SCANNER.raw_decode(lines := record.lines.decode())[1]
                first = Record.of(lines[:end])
                held.append(Run(lines[end + 1 :].encode(), record.size))
            else:
                first = record
            # Keys can follow the records, so in a large wrapper the first record waits while the rest go on.
            if size > 4 * limits.BLOCK_BYTES:
                yield from held
                held.clear()
        if first or beside:
            first = first or Record("{}")
            first.rescued += beside
            yield first
        yield from held

    def with_parent(self, path: str) -> Iterator[Record]:
        """As `wrapped`, but what lies beside the records is added to each one's own keys."""
        beside: list[tuple[str, str]] = []
        records: list[Record] = []
        size = 0
        for item in self._descend(path, "", beside):  # Keys can follow the records, so those must wait.
            limits.check_record(size := size + item.size)
            records += item.records() if isinstance(item, Run) else [item]
        members = ",".join(f"{json_values.dumps(name)}:{value}" for name, value in beside)
        for record in records or ([Record("{}")] if beside else []):
            own = record.text[1:-1].strip()
            yield replace(record, text="{" + ",".join(filter(None, [own, members])) + "}")

    def _descend(self, path: str, parent: str, beside: list[tuple[str, str]]) -> Iterator[Item]:
        size = 0
        for name in self.names():
            here, first = (parent + name).lower(), self.peek(_SPACE)
            if here == path and first in "[{":
                self.found_path = True
                yield from self.array() if first == "[" else [Record(self._whole_value())]
            elif path.startswith(f"{here}.") and first == "{":
                yield from self._descend(path, f"{parent}{name}.", beside)
            else:
                try:
                    beside.append((parent + name, self._whole_value()))
                except FileTooLarge as fault:
                    raise self._with_record_path(fault, parent + name) from None
                size += len(beside[-1][1])
                limits.check_record(size)
                limits.check_columns(len(beside))

    def _with_record_path(self, fault: FileTooLarge, *keys: str) -> FileTooLarge:
        """For the value that starts here, if it is too large to be one row. `keys` lead to it."""
        inside = _open_array(self.text.window, self.position)
        path = "" if inside is None else ".".join([*keys, *inside])
        where = f"the array under {path!r}" if path else "an array"
        return FileTooLarge(
            f"{fault} If the records are the items of {where}, set the option recordPath to its key.",
            Cause.RECORD_PATH if path else Cause.TOO_LARGE,
            {"recordPath": path or None},
        )


def _open_array(window: str, position: int) -> list[str] | None:
    """The keys that lead from the value at `position` to the array in which the window ends, if it does."""
    keys: list[str] = []
    while window.startswith("{", position):
        position += 1
        while True:
            if not (key := _KEY.match(window, position)):
                return None
            try:
                position = json_values.SCANNER.raw_decode(window, key.end())[1]
            except json.JSONDecodeError:
                break
        keys.append(json_values.parse_name(key[1]))
        position = key.end()
    return keys if window.startswith("[", position) else None


def _likely_ends(window: str, start: int, is_last: bool) -> Iterator[int]:
    """Where the last whole item in the window may end, the quickest guess first. Only parsing can tell."""
    if is_last:  # the array closes with the file's last ]
        yield max(start, window.rfind("]", start))
        return
    if key := _KEY.match(window, start + 1):  # Items tend to start alike, unless an inner object does too.
        opening = window[start : key.end()]
        second = window.find(opening, key.end())
        if second > 0 and window.count("{", start, second) == window.count("}", start, second):
            yield max(start, window.rfind("}", start, window.rfind(opening)) + 1)
    end = window.rfind("}", start) + 1
    depth = window.count("{", start, end) - window.count("}", start, end)
    for _ in range(10_000):
        if depth <= 0 or end <= start:
            break
        earlier = max(start, window.rfind("}", start, end - 1) + 1)
        depth -= window.count("{", earlier, end) - 1
        end = earlier
    yield max(start, end)

"""A file's content: decompressed, and decoded where it is text."""

import codecs
import copy
import io
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from re import Pattern
from typing import IO, Any, BinaryIO

import webencodings

from tidyload.errors import Cause, FileFault
from tidyload.reading import limits
from tidyload.reading.containers import compression
from tidyload.reading.line_ends import LineEnds
from tidyload.reading.values import arrays

# Firehose compresses what CloudWatch Logs has compressed already.
_MAX_COMPRESSIONS = 3
_MAX_COPY_IN_MEMORY = 8 * limits.MIB
# DOS programs end a file with Ctrl-Z, and some fill its last block with it.
_END_MARK = re.compile(r"\x1a+\Z|(?<=[\r\n])\x1a+[\r\n]+\Z")
_END_MARK_CHARACTERS = 1024
_OVERLAP = 256  # the longest match that `Text.finds` sees across two blocks

# glibc gives freed memory back to the kernel, so each block's copies would fault their pages in again. Once
# it has freed a buffer of this size, it keeps up to twice as much for reuse.
bytes(30 * limits.MIB)


@dataclass(frozen=True)
class SourceFile:
    """An object of the source, or a member of an archive."""

    uri: str
    path: str  # below the source
    size: int
    modified: datetime
    open: Callable[[], BinaryIO]  # a new seekable reader of a local copy, at each call
    exclude: Pattern[str] | None = None  # the paths of archive members to leave out
    usage: limits.Usage = field(default_factory=limits.Usage)  # shared with the members of an archive
    archive: "SourceFile | None" = None  # the archive that this file is a member of
    format: str | None = None  # once it is known
    whole_content: bytes | None = None  # of a small file, once it has been read and decompressed

    @property
    def object_size(self) -> int:
        return self.archive.object_size if self.archive else self.size

    def count_content(self, size: int) -> None:
        """Record that the content has at least `size` bytes. Raises FileTooLarge past a limit."""
        self.usage.count(self.uri, self.format, size, self.object_size)


class _BlockReader(io.RawIOBase):
    """Blocks of bytes as a stream. It fills each buffer, so that one `peek` sees the whole head."""

    def __init__(self, blocks: Iterator[bytes]) -> None:
        self._blocks, self._rest = blocks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        filled = 0
        while filled < len(buffer):
            if not self._rest:
                if (block := next(self._blocks, None)) is None:
                    break
                self._rest = memoryview(block)
            count = min(len(buffer) - filled, len(self._rest))
            buffer[filled : filled + count] = self._rest[:count]
            filled, self._rest = filled + count, self._rest[count:]
        return filled


def _counted(
    blocks: Iterator[bytes], file: SourceFile, stored: IO[bytes], look_ahead: bool
) -> Iterator[bytes]:
    size, most = 0, limits.max_content_bytes(file.format, file.object_size)
    for block in blocks:
        size += len(block)
        file.count_content(size)
        if look_ahead and size > 8 * limits.MIB and size * file.size > most * stored.tell():
            # At this ratio the file will pass a limit. Decompressing alone finds that out long before
            # parsing would.
            look_ahead = False
            with content(file, look_ahead=False) as stream:
                while stream.read(limits.MIB):
                    pass
        yield block


@contextmanager
def content(file: SourceFile, look_ahead: bool = True) -> Iterator[IO[bytes]]:
    if file.whole_content is not None:
        yield io.BytesIO(file.whole_content)
        return
    with file.open() as stored:
        stream: IO[bytes] = stored
        head = stored.read(limits.HEAD_BYTES)
        stored.seek(0)
        codec = compression.by_content(head) or compression.by_name(file.path, head)
        for _ in range(_MAX_COMPRESSIONS):
            if codec is None:
                break
            blocks = _counted(codec.blocks(stream), file, stored, look_ahead)
            stream = io.BufferedReader(_BlockReader(blocks), 2 * limits.HEAD_BYTES)
            codec = compression.by_content(stream.peek()[: limits.HEAD_BYTES])
        if codec:
            raise FileFault(
                f"The file is compressed more than {_MAX_COMPRESSIONS} times. Compress it once.",
                Cause.UNSUPPORTED,
            )
        yield stream


@contextmanager
def seekable_content(file: SourceFile) -> Iterator[IO[bytes]]:
    with content(file) as stream:
        if stream.seekable():
            yield stream
        else:
            with local_copy(file, blocks_of(stream)) as local:
                yield local


def blocks_of(stream: IO[bytes]) -> Iterator[bytes]:
    return iter(partial(stream.read, limits.MIB), b"")


@contextmanager
def local_copy(file: SourceFile, blocks: Iterable[bytes]) -> Iterator[IO[bytes]]:
    """The blocks in a temporary file, which counts against the disk space that `file` may use."""
    size = 0
    with tempfile.SpooledTemporaryFile(_MAX_COPY_IN_MEMORY) as local:
        try:
            for block in blocks:
                size += len(block)
                file.usage.count_disk(len(block), file.object_size)
                local.write(block)
            local.seek(0)
            yield local
        finally:
            file.usage.disk_bytes -= size


def decoder(encoding: str | None, errors: str = "strict") -> Any:
    name = encoding or "utf-8"
    return webencodings.IncrementalDecoder(webencodings.Encoding(name, codecs.lookup(name)), errors)


def check_not_utf_16(head: str) -> None:
    """Without a byte order mark, UTF-16 shows as a NUL beside most characters."""
    line = head.partition("\n")[0]
    for encoding, high_bytes in [("UTF-16LE", line[1::2]), ("UTF-16BE", line[::2])]:
        if 2 * high_bytes.count("\0") > len(high_bytes):
            message = "Line 1 looks like UTF-16 with no byte order mark."
            raise FileFault(message, Cause.ENCODING, {"encoding": encoding})


def count_lines(text: str, end: int | None = None) -> int:
    return text.count("\n", 0, end) or text.count("\r", 0, end)


class Text:
    """A window on a file's text. A reader calls `drop` for what it has parsed, and `more` to read on."""

    def __init__(
        self, file: SourceFile, stream: IO[bytes], encoding: str | None, line_sep: str | None = None
    ) -> None:
        self._file, self._stream, self._encoding, self._line_sep = file, stream, encoding, line_sep
        self._decoder, self._line_ends = decoder(encoding), LineEnds(line_sep)
        self._padding = ""  # at the end of the text so far, and not yet in the window
        self.dropped = 0
        self.window = ""
        self.ended = False
        self.more()

    def more(self) -> None:
        # Arrow's parsers have a cost for each call, so text is read two blocks at a time.
        # A long record doubles the window, so that it is not scanned anew for every block.
        size = max(2 * limits.BLOCK_BYTES, min(len(self.window), limits.MAX_RECORD_BYTES // 4))
        data = self._stream.read(size)
        if data.endswith(b"\x1a"):  # see whether it is the end mark before a parser does
            data, size = data + self._stream.read(_END_MARK_CHARACTERS), size + _END_MARK_CHARACTERS
        if len(data) < size:
            rest = self._stream.read(1)
            data, self.ended = data + rest, not rest
        try:
            decoded = self._without_padding(self._decoder.decode(data, self.ended))
            self.window += self._line_ends.translate(decoded, self.ended)
        except UnicodeError as error:
            used = self._decoder.encoding.name
            if not self.dropped and not self.window and used == "utf-8":
                check_not_utf_16(data[:4096].decode("latin-1"))
            good = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            self.window += self._line_ends.translate(good.decode(used, "replace"), False)
            raise FileFault(
                f"Line {self.line(len(self.window)):,} is not valid {used.upper()}. Set the option encoding "
                "to the one that the file was saved in, such as windows-1252.",
                Cause.ENCODING,
                {"encoding": None if used == "cp1252" else "windows-1252"},
            ) from None
        if self.ended and "\x1a" in (tail := self.window[-2 * _END_MARK_CHARACTERS :]):
            self.window = self.window[: -len(tail)] + _END_MARK.sub("", tail)

    def _without_padding(self, text: str) -> str:
        """Holds NULs back until other text follows. Some programs save the unused end of their buffer."""
        limits.check_record(len(self._padding))
        text = self._padding + text
        kept = text.rstrip("\0" if self.ended else "\0\x1a")
        if "\0" in (self._line_sep or "") or not (kept or self.dropped or self.window):
            kept = text
        self._padding = text[len(kept) :]
        return kept

    def grow(self) -> None:
        """Read on, because the record at the front of the window is not complete. Does nothing at the end."""
        if self.ended:
            return
        if len(self.window) > limits.MAX_RECORD_BYTES:
            limits.check_record(len(self.window), self.line(0))
        self.more()

    def windows(self, overlap: int = 0) -> Iterator[str]:
        """The rest of the text, for a search or for a parser that keeps an incomplete record itself."""
        yield self.window
        while not self.ended:
            self.drop(max(0, len(self.window) - overlap))
            self.more()
            yield self.window

    def drop(self, count: int) -> None:
        self.dropped += count
        self.window = self.window[count:]

    def whole_lines(self) -> int:
        """The length of the window's complete lines."""
        if self.ended:
            return len(self.window)
        newline = self.window.rfind("\n")
        # A CR at the very end may be half of a CRLF.
        return max(newline, self.window.rfind("\r", newline + 1, len(self.window) - 1)) + 1

    def line(self, position: int) -> int:
        """The line of a position in the window. Reads the file again, so that only a message pays for it."""
        lines, left = count_lines(self.window, position), self.dropped
        again, line_ends = decoder(self._encoding, "replace"), LineEnds(self._line_sep)
        with content(self._file) as stream:
            while left > 0 and (data := stream.read(limits.BLOCK_BYTES)):
                text = line_ends.translate(again.decode(data), False)
                lines += count_lines(text, left)
                left -= len(text)
        return lines + 1

    @contextmanager
    def look_ahead(self) -> Iterator["Text"]:
        """A second window that starts where this one does. Reading on in it leaves this one in place."""
        if self.ended:
            yield copy.copy(self)
            return
        with text(self._file, self._encoding, self._line_sep) as ahead:
            while ahead.dropped + len(ahead.window) < self.dropped:
                ahead.drop(len(ahead.window))
                ahead.more()
            ahead.drop(self.dropped - ahead.dropped)
            yield ahead

    def finds(self, patterns: list[str]) -> bool:
        """Read on until one of the patterns occurs. Each is fastest if it starts with a rare character."""
        blocks = (window.encode() for window in self.windows(_OVERLAP))
        return any(arrays.contains(block, pattern) for block in blocks for pattern in patterns)


@contextmanager
def text(file: SourceFile, encoding: str | None, line_sep: str | None = None) -> Iterator[Text]:
    with content(file) as stream:
        yield Text(file, stream, encoding, line_sep)

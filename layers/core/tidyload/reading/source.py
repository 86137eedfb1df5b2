"""A file's content: decompressed, and decoded where it is text."""

import bz2
import codecs
import gzip
import io
import re
import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import IO, Any, BinaryIO

import webencodings

from tidyload.errors import FileFault
from tidyload.reading import limits

COMPRESSION_SUFFIX = re.compile(r"(?:\.(?:gz|gzip|zst|zstd|bz2))+$", re.IGNORECASE)
_BZIP2 = re.compile(rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)")
_ZSTD = re.compile(rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18")


@dataclass(frozen=True)
class SourceFile:
    uri: str
    path: str  # below the source
    size: int
    modified: datetime
    open: Callable[[], BinaryIO]  # a new seekable reader of a local copy, at each call


class _Expanding(io.RawIOBase):
    """A decompressor's output, refused as soon as it outgrows the bytes that it came from."""

    def __init__(self, expanded: Any, stored: IO[bytes], look_ahead: SourceFile | None) -> None:
        self._expanded, self._stored, self._look_ahead, self._count = expanded, stored, look_ahead, 0

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        try:
            count: int = self._expanded.readinto(buffer)
        except FileFault:
            raise
        except Exception as error:  # each decompressor has error classes of its own
            if isinstance(error, MemoryError) or getattr(error, "errno", None):
                raise
            raise FileFault("The compressed data is damaged or cut short. Upload the file again.") from None
        self._count += count
        limits.check_expansion(self._count, self._stored.tell())
        if self._look_ahead and self._count > limits.MAX_EXPANSION * self._stored.tell():
            # Decompressing alone reaches the limit in a second, where parsing might take minutes.
            file, self._look_ahead = self._look_ahead, None
            with content(file, look_ahead=False) as stream:
                while stream.read(limits.MIB):
                    pass
        return count


def _decompressor(head: bytes) -> Callable[[Any], Any] | None:
    if head.startswith(b"\x1f\x8b"):
        return gzip.open
    if _BZIP2.match(head):
        return bz2.open
    if _ZSTD.match(head):
        if sys.version_info >= (3, 14):
            from compression import zstd
        else:
            from backports import zstd
        return zstd.open
    return None


@contextmanager
def content(file: SourceFile, look_ahead: bool = True) -> Iterator[IO[bytes]]:
    with ExitStack() as stack:
        stream: IO[bytes] = stack.enter_context(file.open())
        stored, head = stream, stream.read(10)
        stream.seek(0)
        # Twice, because Firehose compresses what CloudWatch Logs has compressed already.
        for _ in range(2):
            if decompress := _decompressor(head):
                expanded = stack.enter_context(decompress(stream))
                stream = io.BufferedReader(_Expanding(expanded, stored, file if look_ahead else None))
                head = stream.peek(10)
        if stream is stored and (suffix := COMPRESSION_SUFFIX.search(file.path)):
            raise FileFault(
                f"The name ends in {suffix[0]}, but the content is not gzip, zstd or bzip2. "
                "Upload the file again, or without that suffix."
            )
        yield stream


@contextmanager
def seekable_content(file: SourceFile) -> Iterator[IO[bytes]]:
    with content(file) as stream:
        if stream.seekable():
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            shutil.copyfileobj(stream, copy)
            copy.seek(0)
            yield copy


def decoder(encoding: str | None, errors: str = "strict") -> Any:
    name = encoding or "utf-8"
    return webencodings.IncrementalDecoder(webencodings.Encoding(name, codecs.lookup(name)), errors)


def count_lines(text: str, end: int | None = None) -> int:
    return text.count("\n", 0, end) or text.count("\r", 0, end)


class Text:
    """A window on a file's text. A reader takes from its front and asks for `more` at its back."""

    def __init__(self, file: SourceFile, stream: IO[bytes], encoding: str | None) -> None:
        self._file, self._stream, self._encoding = file, stream, encoding
        self._decoder = decoder(encoding)
        self.dropped = 0
        self.window = ""
        self.ended = False
        self.more()

    def more(self) -> None:
        # A long record doubles the window, so that it is not scanned anew for every block.
        size = max(limits.BLOCK_BYTES, min(len(self.window), limits.MAX_RECORD_BYTES // 4))
        data = self._stream.read(size)
        if len(data) < size:
            rest = self._stream.read(1)
            data, self.ended = data + rest, not rest
        try:
            self.window += self._decoder.decode(data, self.ended)
        except UnicodeError as error:
            used = self._decoder.encoding.name
            good = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            self.window += good.decode(used, "replace")
            raise FileFault(
                f"Line {self.line(len(self.window)):,} is not valid {used.upper()}. Set the option encoding "
                "to the one that the file was saved in, such as encoding=windows-1252."
            ) from None

    def grow(self) -> None:
        """Read on, because the record at the front of the window is not complete."""
        if len(self.window) > limits.MAX_RECORD_BYTES:
            limits.check_record(len(self.window), self.line(0))
        self.more()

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
        lines, left, again = (
            count_lines(self.window, position),
            self.dropped,
            decoder(self._encoding, "replace"),
        )
        with content(self._file) as stream:
            while left > 0 and (data := stream.read(limits.BLOCK_BYTES)):
                text = again.decode(data)
                lines += count_lines(text, left)
                left -= len(text)
        return lines + 1


@contextmanager
def text(file: SourceFile, encoding: str | None) -> Iterator[Text]:
    with content(file) as stream:
        yield Text(file, stream, encoding)

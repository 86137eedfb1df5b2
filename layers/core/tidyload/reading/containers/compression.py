"""Recognises compressed data and decompresses it. Every byte must belong to a complete stream."""

import bz2
import errno
import io
import lzma
import re
import sys
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import IO, Any, NamedTuple

import pyarrow as pa

from tidyload.errors import Cause, FileFault
from tidyload.reading import limits
from tidyload.reading.containers import signatures

SUFFIX = re.compile(r"(?:\.(?:gz|gzip|zst|zstd|bz2|xz|lz4|deflate|zz|zlib|snappy|sz))+$", re.IGNORECASE)
PADDING = b"\0 \t\r\n"

_INPUT_BYTES = 64 << 10
_OUTPUT_BYTES = 256 << 10
_SNAPPY_MAGIC = b"\xff\x06\0\0sNaPpY"
_ZLIB_HEADER = re.compile(rb"\x78[\x01\x5e\x9c\xda]")


class Codec(NamedTuple):
    name: str
    read: Callable[[IO[bytes]], Iterator[bytes]]

    def blocks(self, stream: IO[bytes]) -> Iterator[bytes]:
        with damage_refused(
            f"The {self.name} compressed data is damaged, cut short or followed by other bytes. "
            "Upload the file again."
        ):
            yield from self.read(stream)


@contextmanager
def damage_refused(message: str) -> Iterator[None]:
    """Raises FileFault in place of an error that a library raises for its input, and not for the machine.

    Libraries raise anything at all for a damaged file, and their messages can quote its values.
    """
    try:
        yield
    except (FileFault, MemoryError, ImportError, RecursionError):
        raise
    except Exception as error:
        # EINVAL comes from seeking to a negative offset that a damaged file gave.
        if isinstance(error, OSError) and error.errno not in (None, errno.EINVAL):
            raise
        raise FileFault(message, Cause.DAMAGED) from None


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size) if 0 <= size <= limits.MAX_BLOCK_BYTES else b""
    if len(data) != size:
        raise EOFError
    return data


class _Inflater:
    """Gives zlib the interface that the standard library's other decompressors have."""

    def __init__(self, wbits: int) -> None:
        self._zlib = zlib.decompressobj(wbits)
        self.needs_input, self.eof, self.unused_data = True, False, b""

    def decompress(self, data: bytes, max_length: int) -> bytes:
        output = self._zlib.decompress(self._zlib.unconsumed_tail + data, max_length)
        self.needs_input = len(output) < max_length
        self.eof, self.unused_data = self._zlib.eof, self._zlib.unused_data
        return output


def _streams(new_decompressor: Callable[[], Any], source: IO[bytes]) -> Iterator[bytes]:
    """Concatenated streams. The standard library's file classes ignore a damaged stream after the first."""
    data = source.read(_INPUT_BYTES)
    while data.strip(PADDING):
        decompressor = new_decompressor()
        yield decompressor.decompress(data, _OUTPUT_BYTES)
        while not decompressor.eof:
            data = b""
            if decompressor.needs_input and not (data := source.read(_INPUT_BYTES)):
                raise EOFError
            yield decompressor.decompress(data, _OUTPUT_BYTES)
        data = decompressor.unused_data
        if len(data) < 16:
            data += source.read(_INPUT_BYTES)
    while data := source.read(_INPUT_BYTES):
        if data.strip(PADDING):
            raise ValueError


def zstd_decompressor() -> Any:
    if sys.version_info >= (3, 14):
        from compression import zstd
    else:
        from backports import zstd
    return zstd.ZstdDecompressor()


def _lz4_frames(source: IO[bytes]) -> Iterator[bytes]:
    frames = pa.CompressedInputStream(source, "lz4")
    while data := frames.read(_OUTPUT_BYTES):
        yield data


def snappy_block(data: bytes, most: int) -> bytes:
    import cramjam

    return bytes(cramjam.snappy.decompress_raw(data, max_output_size=most))


def lz4_block(data: bytes, most: int) -> bytes:
    import cramjam

    # A block does not state its size, and expands at most 255 times.
    output = bytearray(min(most, 255 * len(data)))
    return bytes(memoryview(output)[: cramjam.lz4.decompress_block_into(data, output, len(output))])


def _snappy_frames(source: IO[bytes]) -> Iterator[bytes]:
    import cramjam

    while kind := source.read(1):
        size = read_exactly(source, 3)
        chunk = kind + size + read_exactly(source, int.from_bytes(size, "little"))
        yield bytes(cramjam.snappy.decompress(_SNAPPY_MAGIC + chunk))


def _hadoop_blocks(decompress: Callable[[bytes, int], bytes], source: IO[bytes]) -> Iterator[bytes]:
    """Each block is its decompressed size, then chunks that each follow their compressed size."""
    while first := source.read(1):
        left = int.from_bytes(first + read_exactly(source, 3))
        while left > 0:
            chunk = read_exactly(source, int.from_bytes(read_exactly(source, 4)))
            data = decompress(chunk, min(left, limits.MAX_BLOCK_BYTES))
            left -= len(data)
            yield data


GZIP = Codec("gzip", partial(_streams, partial(_Inflater, 16 + zlib.MAX_WBITS)))
ZLIB = Codec("deflate", partial(_streams, partial(_Inflater, zlib.MAX_WBITS)))
RAW_DEFLATE = Codec("deflate", partial(_streams, partial(_Inflater, -zlib.MAX_WBITS)))
BZIP2 = Codec("bzip2", partial(_streams, bz2.BZ2Decompressor))
XZ = Codec("xz", partial(_streams, partial(lzma.LZMADecompressor, lzma.FORMAT_XZ)))
ZSTD = Codec("zstd", partial(_streams, zstd_decompressor))
_HADOOP_SNAPPY = Codec("Snappy", partial(_hadoop_blocks, snappy_block))
_HADOOP_LZ4 = Codec("LZ4", partial(_hadoop_blocks, lz4_block))

_BY_MAGIC = {
    GZIP: rb"\x1f\x8b",
    BZIP2: rb"BZh[1-9](?:1AY&SY|\x17rE8P\x90)",
    ZSTD: rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    XZ: rb"\xfd7zXZ\x00",
    Codec("LZ4", _lz4_frames): rb"\x04\x22\x4d\x18",
    Codec("Snappy", _snappy_frames): re.escape(_SNAPPY_MAGIC),
}
_by_magic = signatures.matcher(_BY_MAGIC)
_BY_SUFFIX = {"snappy": _HADOOP_SNAPPY, "lz4": _HADOOP_LZ4, "deflate": RAW_DEFLATE, "zz": ZLIB, "zlib": ZLIB}


def by_content(head: bytes) -> Codec | None:
    if codec := _by_magic(head):
        return codec
    if _ZLIB_HEADER.match(head) and _inflates(head):
        return ZLIB
    return _HADOOP_SNAPPY if _is_hadoop_snappy(head) else None


def by_name(path: str, head: bytes) -> Codec | None:
    """For the forms that have no magic number."""
    suffix = SUFFIX.search(path)
    # A name such as a.parquet.gzip tells how the pages inside are compressed.
    if not suffix or signatures.readable_kind(head) or signatures.unreadable_kind(head):
        return None
    if codec := _BY_SUFFIX.get(path.lower().rpartition(".")[2]):
        return codec
    raise FileFault(
        f"The name ends in {suffix[0]}, but the content does not start as compressed data does. "
        "Upload the file again, or without that suffix.",
        Cause.DAMAGED,
    )


def _inflates(head: bytes) -> bool:
    """Text can start like zlib, as `x^y` does, but does not go on like it."""
    inflater = zlib.decompressobj()
    try:
        inflater.decompress(head)
    except zlib.error:
        return False
    return inflater.eof or len(head) >= limits.HEAD_BYTES


def _is_hadoop_snappy(head: bytes) -> bool:
    """A Snappy chunk starts with its decompressed size, which must agree with that of Hadoop's block."""
    if len(head) < 11 or head[0] or head[4]:
        return False
    block, compressed = int.from_bytes(head[:4]), int.from_bytes(head[4:8])
    try:
        chunk = read_varint(io.BytesIO(head[8:13]))
    except EOFError:
        return False
    return 0 < compressed <= 32 + chunk + chunk // 6 and (0 < chunk == block or 1 << 15 <= chunk < block)


def read_varint(stream: IO[bytes], first: bytes = b"") -> int:
    """An unsigned number in groups of 7 bits, of which the `first` byte may have been read already."""
    number = 0
    for shift in range(0, 70, 7):
        if not (byte := first if first and not shift else stream.read(1)):
            break
        number |= (byte[0] & 0x7F) << shift
        if byte[0] < 0x80:
            return number
    raise EOFError

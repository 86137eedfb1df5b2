"""Data files, and sets of them that are kept on disk, since a table can have millions."""

import sqlite3
import weakref
from collections.abc import Iterable, Iterator

import msgspec

from tidyload.state.manifests import Part
from tidyload.table.layout import Layout


class DataFile(msgspec.Struct, frozen=True):
    """A data file as one snapshot has it. It compares unequal once rows have been deleted from it."""

    path: str  # below the table's folder, or a whole URI
    size: int
    rows: int | None = None  # with the deleted ones, if the table knows
    partition: tuple[tuple[str, str | None], ...] = ()  # each partition column, and its value as text
    position_deletes: tuple[str, ...] = ()  # the delete files, or the deletion vector, that apply to it
    unreadable: str | None = None  # why `scan` refuses it, and the cure
    logged_path: str | None = None  # in a Delta log. Engines differ in what they percent-encode.

    @staticmethod
    def of(part: Part, layout: Layout) -> "DataFile":
        """For reading a file that is not committed yet."""
        return DataFile(part.path, part.size, layout.rows_in(part), tuple(part.partition_values.items()))


_decode = msgspec.msgpack.Decoder(DataFile).decode


class FileSet:
    """At most one data file for each path.

    They come out by partition, and then by size, since small ones are what a compaction replaces.
    """

    def __init__(self, files: Iterable[DataFile] = ()) -> None:
        # This database has no name, so SQLite moves it to a temporary file once it outgrows 2 MB.
        self._db = sqlite3.connect("", check_same_thread=False)
        weakref.finalize(self, self._db.close)
        self._db.execute("CREATE TABLE files (path PRIMARY KEY, part, magnitude, encoded)")
        self.update(files)

    def update(self, files: Iterable[DataFile]) -> None:
        rows = ((f.path, str(f.partition), f.size.bit_length(), msgspec.msgpack.encode(f)) for f in files)
        self._db.executemany("REPLACE INTO files VALUES (?, ?, ?, ?)", rows)

    def discard(self, files: Iterable[DataFile]) -> None:
        self._db.executemany("DELETE FROM files WHERE path = ?", ([file.path] for file in files))

    def get(self, path: str) -> DataFile | None:
        found = self._db.execute("SELECT encoded FROM files WHERE path = ?", [path]).fetchone()
        return _decode(found[0]) if found else None

    def __contains__(self, file: object) -> bool:
        return isinstance(file, DataFile) and self.get(file.path) == file

    def __iter__(self) -> Iterator[DataFile]:
        for (encoded,) in self._db.execute("SELECT encoded FROM files ORDER BY part, magnitude, path"):
            yield _decode(encoded)

    def __len__(self) -> int:
        return int(self._db.execute("SELECT count(*) FROM files").fetchone()[0])

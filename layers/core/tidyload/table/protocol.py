"""What the pipeline needs of a table, whatever its format. Every failure is a TableError."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, Protocol, runtime_checkable

from tidyload.aws.objects import Folder
from tidyload.config.partitioning import Term
from tidyload.engine import ArrowStream
from tidyload.errors import CommitConflict, TableError
from tidyload.schema.columns import OWN_COLUMNS, OWN_NAMES, Field, field_paths
from tidyload.state.manifests import Part
from tidyload.state.records import TablePosition
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.layout import Layout

# The columns that `scan(positions=True)` adds. No column of a table has a space in its name.
FILE_NUMBER = "data file"  # the index of the row's file among those that were scanned
ROW_POSITION = "row position"  # in that file, from 0; only where `deletes_by_position`
COMMENT = "comment"  # the property that describes a table

Ranges = Mapping[str, Sequence[tuple[Any, Any]]]
"""For each column, inclusive ranges of which its value is in one. A timestamp is in microseconds."""

STATISTICS_MARGIN = 1000  # in microseconds: Delta's statistics keep a time only to the millisecond


class Origin(NamedTuple):
    """The file that rows came from: their `_source_file`, `_source_etag` and `_source_modified`."""

    uri: str
    etag: str
    modified: int | None  # in microseconds


@dataclass(frozen=True)
class RowCount:
    origin: Origin
    rows: int
    rescued_rows: int
    ingested_at: int | None  # the earliest, in microseconds


class Transaction(NamedTuple):
    """Of two commits with one id that were made on the same snapshot, the second fails."""

    id: str
    version: int


@dataclass(frozen=True)
class Change:
    """Something that another writer did, which may have taken whole files' rows away."""

    description: str
    is_other_table: bool  # as opposed to the same table with fewer rows
    is_rollback: bool = False


@dataclass(frozen=True)
class Commit:
    transactions: Sequence[Transaction]  # at least one
    add: Iterable[Part] = ()
    remove: Collection[DataFile] = ()
    delete_rows: Mapping[DataFile, Collection[int]] = field(default_factory=dict)  # by ROW_POSITION
    changes_rows: bool = True  # False if the added files have the very rows of the removed ones
    may_checkpoint: bool = True  # In Delta that takes 10 KB of memory for each of the table's data files.


class Snapshot(Protocol):
    """One version of a table. A commit on it raises CommitConflict if a rival's has made it unsafe."""

    @property
    def id(self) -> str:
        """Tells the table from any other that was, or will be, in its place."""

    @property
    def version(self) -> int: ...

    @property
    def columns(self) -> list[Field]: ...

    @property
    def partition_by(self) -> list[str]: ...

    @property
    def layout(self) -> Layout: ...

    @property
    def properties(self) -> Mapping[str, str]: ...

    @property
    def folder(self) -> Folder:
        """Where its data files go."""

    @property
    def deletes_by_position(self) -> bool:
        """Whether a commit can have `delete_rows`."""

    @property
    def reads_old_files(self) -> bool:
        """False for a snapshot from `altered` whose commit must replace every data file."""

    def position(self) -> TablePosition:
        """The place in the table's history from which `Table.changes_since` goes on."""

    def why_unwritable(self) -> str | None:
        """What the table asks of its writers that tidyload cannot honour."""

    @property
    def cure(self) -> str | None:
        """What to do about that, if it cannot be undone."""

    def transaction_version(self, transaction_id: str) -> int | None: ...

    def version_of(self, transaction: Transaction) -> int | None:
        """The version of the table that this recent transaction made."""

    def at(self, version: int) -> "Snapshot | None":
        """An earlier version, only for reading its rows. None if the table no longer has it."""

    def files(self, within: Ranges | None = None) -> FileSet:
        """The data files, less those whose statistics rule out the ranges. Do not change the set."""

    def appended_since(self, version: int) -> list[DataFile] | None:
        """The files that appends have added since. They can be scanned, even if compaction replaced them.

        None if rows were also changed or removed, or if the history no longer says.
        """

    def scan(
        self,
        columns: Sequence[str] | None = None,
        files: Collection[DataFile] | None = None,
        *,
        within: Ranges | None = None,
        positions: bool = False,
        scratch: Path | None = None,
    ) -> ArrowStream:
        """The rows of these files or of all, with deletes applied, in no fixed order. Read them once.

        Rows that are not `within` the ranges may be left out. `positions` needs `files`. With `scratch`,
        files may first be downloaded to that folder, and memory does not grow with the table.
        """

    def commit(self, commit: Commit) -> None:
        """All or nothing. Only a commit that just adds files can pass over another writer's."""

    def altered(self, columns: list[Field]) -> "Snapshot":
        """This version with other columns. Write files for it, and its `commit` also changes the schema.

        Raises SettingsError if the table cannot have them.
        """

    def add_columns(self, columns: list[Field], layout: Layout | None) -> None:
        """Add these columns, and the nested fields that columns of the same names lack.

        `layout` is the one that data files with them have been written with.
        """

    def set_properties(self, properties: Mapping[str, str]) -> None: ...

    def trim_history(self) -> None:
        """Forget old versions, so that opening the table stays quick and erased values go."""


class Table(Protocol):
    def snapshot(self) -> Snapshot | None:
        """The table as it is now, or None if there is none."""

    def first_layout(self, terms: Sequence[Term]) -> Layout:
        """The layout for data files that are written before the table is created."""

    def create(
        self,
        columns: list[Field],
        partition_by: list[str],
        layout: Layout | None,
        properties: Mapping[str, str] | None = None,
        own_columns: Sequence[Field] = OWN_COLUMNS,
    ) -> None:
        """Does nothing if there is a table."""

    def accepts(self, columns: list[Field]) -> bool:
        """Whether the format allows these names together."""

    def changes_since(self, position: TablePosition) -> Iterator[tuple[TablePosition, Change | None]]:
        """Each later position in the table's history, with the harm that its commit may have done."""

    def copy_to(self, folder: Path) -> None:
        """Make a table with the same rows in this local folder."""


@runtime_checkable
class MaintainedSnapshot(Snapshot, Protocol):
    """Of a table whose files no service looks after, so that tidyload must."""

    @property
    def created_time(self) -> float: ...

    def unneeded_files(self) -> set[str]:
        """The paths of files in the table's folder that no version within its retention names."""


def data_columns(snapshot: Snapshot | None) -> list[Field]:
    return [field for field in snapshot.columns if field.name not in OWN_NAMES] if snapshot else []


def from_files(uris: Collection[str]) -> Ranges:
    """A range that has all the rows of these source files."""
    return {"_source_file": [(min(uris), max(uris))]}


def batch_rows(columns: list[Field], files: Iterable[DataFile]) -> int:
    """How many rows a scan reads at once, so that wide or large rows do not fill the memory."""
    stored = max((file.size // file.rows for file in files if file.rows and file.size > 1 << 20), default=0)
    rows = max(1, min(65_536, 2_000_000 // max(len(field_paths(columns)), 1), (8 << 20) // max(stored, 1)))
    return rows - rows % 2048 or rows  # DuckDB works on 2,048 at a time.


def check_readable(files: Iterable[DataFile]) -> None:
    if why := next((file.unreadable for file in files if file.unreadable), None):
        raise TableError(why)


def check_unchanged(relied_on: Iterable[DataFile], present: FileSet) -> None:
    """A commit that was made from the files of an earlier snapshot must not undo what happened since."""
    if not all(file in present for file in relied_on):
        raise CommitConflict("Another writer has changed the same data files.")

"""A derived table in storage: the table that people read, and the notes that its updates need.

The notes are objects in tidyload's own folder. Each commit names, in a transaction, the note that says how
far the table has come. So rows and notes change together, and a table whose notes are lost is rebuilt.
"""

import secrets
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from tidyload import aws
from tidyload.aws import objects
from tidyload.config.derived import CURRENT, DerivedOptions
from tidyload.deriving.definition import Definition, definitions
from tidyload.engine import Engine
from tidyload.errors import CommitConflict, SettingsError, TableError
from tidyload.schema.columns import OWN_NAMES, Field
from tidyload.state.ledger import Ledger
from tidyload.state.manifests import Part
from tidyload.state.records import Stream
from tidyload.table import table_of
from tidyload.table.file_set import DataFile
from tidyload.table.origin_rows import is_from
from tidyload.table.protocol import COMMENT, Commit, Origin, Snapshot, Transaction

TRANSACTION = "tidyload:derived"
DRAFT_SECONDS = 2 * 86400  # Glue and S3 Tables delete a file that no commit has named after three days.
_NOTES = "derived"
_DRAFT = "draft.json"
_COMMENT = "Derived by tidyload from the stream "
# An update leaves old copies of the data files that it touched, and all of it can be derived again.
_DELTA_PROPERTIES = {"delta.deletedFileRetentionDuration": "interval 1 hours"}

Note = TypeVar("Note")


class ForeignTable(TableError):
    """The derived table's place holds a table that someone else made."""


class Selection(msgspec.Struct, kw_only=True):
    """Which files count, in a table that does not take every file.

    Rows count if they come from one of `origins`, or are new enough and not left out.
    """

    keys: list[str]  # the files that the next update must look at again, besides those that are new to it
    origins: list[Origin]
    since: int | None = None  # the least `_source_modified`, in microseconds; None if only `origins` count
    left_out: list[Origin] = []  # although they are new enough
    snapshot: str | None = None  # the value of `snapshotBy` that `origins` have

    def counts_like(self, other: "Selection | None") -> bool:
        mine = self.origins, self.since, self.left_out
        return other is not None and mine == (other.origins, other.since, other.left_out)

    def condition(self, db: Engine) -> str:
        named = is_from(db, self.origins, "counted_origins")
        if self.since is None:
            return named
        left_out = is_from(db, self.left_out, "left_out_origins")
        return f"{named} OR (epoch_us(_source_modified) >= {self.since} AND NOT {left_out})"


class Mark(msgspec.Struct, kw_only=True):
    """How far a derived table has come."""

    definition: str  # a hash of all that its rows depend on, apart from the rows of the stream's table
    settings: str  # a hash of only the options
    version: int  # of the stream's table
    batch: int  # the stream's last closed batch
    keyless_rows: int = 0
    has_negative_zero: bool = False  # whether a row may have had -0.0, which limits how rows are written
    deletes: list[str] = []  # the Parquet notes with the key and sequence of each key's last delete
    placeholder_columns: list[str] = []  # those in which Debezium has sent its placeholder
    selection: Selection | None = None  # None if every file counts
    sql_reads: list[str] = []  # the columns and nested fields that its SQL uses, or `*` for all


class Draft(msgspec.Struct, kw_only=True):
    """An update that has not been committed. It is saved between steps, so that it can be resumed."""

    mark: Mark  # what it will commit
    is_rebuild: bool
    based_on: tuple[str, int | None]  # the derived table's id and transaction
    layout: dict[str, Any]  # of `added`
    began: float
    to_read: list[DataFile]  # of the stream's table
    added: list[Part] = []
    removed: list[DataFile] = []
    superseded: str | None = None  # the Parquet note that lists the rows which are yet to be removed


def discard_unused_notes(stream: Stream) -> None:
    """Those of tables that the options no longer define, and of streams whose table this one took over."""
    place = stream.own_folder.location / _NOTES
    used = tuple((place / stream.name / name).prefix for name in definitions(stream, every_rejects=True))
    for name in {stream.name, *_predecessors(stream)}:
        unused = (each["Key"] for each in objects.listing(place / name) if not each["Key"].startswith(used))
        for some in aws.batched(unused, 1000):
            objects.delete_keys(place.bucket, some)


def _predecessors(stream: Stream) -> set[str]:
    """The names of the streams that loaded this source into the table before. None is deployed now."""
    return set(Ledger(stream).earlier_states().values())


class StoredTable:
    """One version of a derived table. Open it before the stream's table, which is then at least as new."""

    def __init__(self, definition: Definition) -> None:
        self.definition, stream = definition, definition.stream
        self.table = table_of(definition.as_stream.spec)
        self._notes = stream.own_folder / _NOTES / stream.name / definition.name
        self._comment = _COMMENT + stream.name
        self.snapshot, self.transaction = self._open()
        # The notes that this version, or an update of it, has written. Its next commit makes them needless.
        self._names = set(self._listing())
        self.mark = self._read(f"{self.transaction}.json", Mark)
        if self.mark and not self._names.issuperset(self.mark.deletes):
            self.mark = None
        if self.mark is None and self.transaction is not None:
            self.reopen()  # A later commit may have deleted the notes.

    @property
    def is_built(self) -> bool:
        return self.transaction is not None or bool(self.snapshot and self.snapshot.files())

    @property
    def has_leftovers(self) -> bool:
        """Whether there are notes that the table does not need. They may hold values that were erased."""
        return bool(self._names - self._needed(self.transaction, self.mark))

    def reopen(self) -> Snapshot:
        """After a commit that added no rows. Raises CommitConflict if another update has landed."""
        snapshot, transaction = self._open()
        if snapshot is None or transaction != self.transaction:
            raise CommitConflict("Another update came first.")
        self.snapshot = snapshot
        return snapshot

    def prepared(self, columns: list[Field]) -> Snapshot:
        """The table, after creating it if there is none."""
        if not self.table.accepts([each for each in columns if each.name.lower() not in OWN_NAMES]):
            raise SettingsError(
                f"The table format cannot tell two columns of {self.definition.title} apart, such as a "
                "column a.b and the field b of a. Rename one with AS."
            )
        options, is_delta = self.definition.options, not self.definition.stream.spec.is_iceberg
        terms = options.partition_terms if isinstance(options, DerivedOptions) else ()
        terms = () if self.definition.is_rejects else terms
        partition_by = [term.column for term in terms]
        properties = {COMMENT: self._comment, **(_DELTA_PROPERTIES if is_delta else {})}
        if (snapshot := self.snapshot) is None:
            layout = self.table.first_layout(terms)
            self.table.create(columns, partition_by, layout, properties, ())
            snapshot = self.reopen()
        elif (self.transaction is None or snapshot.properties[COMMENT] != self._comment) and not (
            properties.items() <= snapshot.properties.items()
        ):  # An earlier release made it, or an earlier stream.
            discard_unused_notes(self.definition.stream)
            snapshot.set_properties(properties)
            snapshot = self.reopen()
        if list(map(str.lower, snapshot.partition_by)) != list(map(str.lower, partition_by)):
            raise self._other_partitioning()
        return snapshot

    def altered(self, snapshot: Snapshot, columns: list[Field]) -> Snapshot:
        """For a rebuild. A partition column keeps its spelling, and in Iceberg its type can only widen."""
        gone = {each.name for each in snapshot.columns} - {each.name for each in columns}
        if gone.isdisjoint(snapshot.partition_by):
            with suppress(SettingsError):
                return snapshot.altered(columns)
        raise self._other_partitioning()

    def _other_partitioning(self) -> SettingsError:
        table = self.definition
        cure = "drop it from its catalog" if table.stream.spec.is_iceberg else f"delete {table.location.uri}"
        return SettingsError(
            f"The partition columns of {table.title} cannot change. Give it another name, or {cure} so that "
            "it is built anew."
        )

    def draft(self) -> Draft | None:
        """The update of this version that an earlier invocation left unfinished."""
        draft = self._read(_DRAFT, Draft)
        if not (draft and self.snapshot and draft.based_on == (self.snapshot.id, self.transaction)):
            return None
        has_notes = self._names.issuperset(filter(None, [*draft.mark.deletes, draft.superseded]))
        return draft if has_notes and time.time() < draft.began + DRAFT_SECONDS else None

    def save(self, draft: Draft) -> None:
        self._put(_DRAFT, msgspec.json.encode(draft))

    def discard_draft(self) -> None:
        self._delete([_DRAFT] if _DRAFT in self._names else [])

    def discard_leftovers(self, before: float) -> None:
        """Delete the notes, older than this time, that neither the table nor its draft needs."""
        if self.has_leftovers and not self.draft():
            place, unneeded = self._notes.location, self._names - self._needed(self.transaction, self.mark)
            old = (each for each in objects.listing(place) if each["LastModified"].timestamp() < before)
            self._delete(sorted(unneeded & {each["Key"].removeprefix(place.prefix) for each in old}))

    def upload(self, path: Path) -> str:
        """Store a local Parquet file as a note, and return its name."""
        with path.open("rb") as body:
            self._put(name := f"{uuid.uuid4()}.parquet", body)
        return name

    def download(self, name: str, path: Path) -> None:
        if (found := self._notes.read(name)) is None:
            raise CommitConflict("Another update came first.")
        path.write_bytes(found[0])

    def commit(self, target: Snapshot, change: Commit, mark: Mark) -> None:
        """Raises CommitConflict if another update has landed on this version."""
        number = (self.transaction or 0) + 1 + secrets.randbelow(1 << 32)  # No rival has the same.
        self._put(f"{number}.json", msgspec.json.encode(mark))
        target.commit(replace(change, transactions=[Transaction(TRANSACTION, number)]))
        self._delete(sorted(self._names - self._needed(number, mark)))

    def _open(self) -> tuple[Snapshot | None, int | None]:
        if (snapshot := self.table.snapshot()) is None:
            return None, None
        comment = snapshot.properties.get(COMMENT, "")
        if comment != self._comment and comment not in (
            _COMMENT + each for each in _predecessors(self.definition.stream)
        ):
            cure = "currentTable a place" if self.definition.name == CURRENT else "the derived table a name"
            raise ForeignTable(
                f"{self.definition.location.uri} holds a table that this stream did not derive, so it was "
                f"left alone. Give {cure} of its own."
            )
        return snapshot, snapshot.transaction_version(TRANSACTION)

    @staticmethod
    def _needed(transaction: int | None, mark: Mark | None) -> set[str]:
        return {f"{transaction}.json", *(mark.deletes if mark else ())}

    def _listing(self) -> Iterator[str]:
        place = self._notes.location
        return (each["Key"].removeprefix(place.prefix) for each in objects.listing(place))

    def _read(self, name: str, kind: type[Note]) -> Note | None:
        found = self._notes.read(name) if name in self._names else None
        return msgspec.json.decode(found[0], type=kind) if found else None

    def _put(self, name: str, body: Any) -> None:
        self._notes.put(name, body)
        self._names.add(name)

    def _delete(self, names: Sequence[str]) -> None:
        place = self._notes.location
        for some in aws.batched(names, 1000):
            objects.delete_keys(place.bucket, [place.prefix + name for name in some])

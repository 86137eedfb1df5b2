"""Reconciles the source, the state, the archive and the table, while the stream goes on running."""

import sqlite3
import time
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from enum import StrEnum

from tidyload import aws
from tidyload.aws import objects
from tidyload.cleaning.policy import lacks_rows
from tidyload.config.filters import why_ignored
from tidyload.config.locations import Location, S3Table
from tidyload.config.tables import own_files
from tidyload.errors import TableError, TidyloadError
from tidyload.operations import Report, selection, silent
from tidyload.operations.control import derived
from tidyload.operations.inspect.file_rows import queued_uploads, waiting_files
from tidyload.operations.recover.copies import Copies, why_unreadable
from tidyload.schema.paths import Paths, pruned
from tidyload.state import State, column_memory
from tidyload.state.history import History
from tidyload.state.ledger import Kind as EntryKind
from tidyload.state.ledger import Ledger
from tidyload.state.manifests import Entry, open_entries
from tidyload.state.records import File, FileState, Stream
from tidyload.table import position, table_of
from tidyload.table.origin_rows import count_rows
from tidyload.table.origins import Owners
from tidyload.table.protocol import Origin, Snapshot, data_columns
from tidyload.text import command

_TABLES = """
CREATE TABLE objects (key TEXT PRIMARY KEY, etag, size, modified, known);
CREATE TABLE archived (uri TEXT PRIMARY KEY, etag, size);
CREATE TABLE counts (uri, etag, modified, n, PRIMARY KEY (uri, etag, modified));
CREATE TABLE pending (uri, etag, PRIMARY KEY (uri, etag));
"""


class Kind(StrEnum):
    UNRECORDED = "unrecorded"
    SOURCE_MISSING = "source_missing"
    ARCHIVE_MISSING = "archive_missing"
    ARCHIVE_CHANGED = "archive_changed"
    ARCHIVE_UNREADABLE = "archive_unreadable"
    ROWS_DIFFER = "rows_differ"
    ROWS_UNKNOWN = "rows_unknown"
    DATA_FILE_MISSING = "data_file_missing"
    TABLE = "table"
    CURRENT_TABLE = "current_table"


@dataclass(frozen=True)
class Difference:
    kind: Kind
    path: str
    etag: str | None
    detail: str


def missing_data_files(stream: Stream, snapshot: Snapshot) -> list[str]:
    """The paths of the data files that the table names, and that are gone or have another size."""
    table, sizes = stream.spec.table, {file.path: file.size for file in snapshot.files()}
    paths = {table.object(path): path for path in sizes}
    # A listing vouches for most of them. A table bucket cannot be listed, and a file can lie elsewhere.
    for each in () if isinstance(table, S3Table) else objects.listing(table):
        if sizes.get(paths.get((table.bucket, each["Key"]), "")) == each["Size"]:
            del paths[table.bucket, each["Key"]]

    def is_missing(path: str) -> bool:
        head = objects.head(*table.object(path))
        return not head or head["ContentLength"] != sizes[path]

    return sorted(aws.parallel_filter(is_missing, paths.values()))


class Verifications:
    """Verifies a stream's tables one after another. Its counts are whole once `differences` has ended."""

    def __init__(self, state: State, *, accept_removed: bool, report: Report) -> None:
        self._state, self._accept_removed, self._report = state, accept_removed, report
        self.checked: Counter[str] = Counter()
        self.found: Counter[str] = Counter()

    def differences(self) -> Iterator[Difference]:
        for part in selection.select(self._state, unrouted=True):
            check = Verification(part.state, accept_removed=self._accept_removed, report=self._report)
            try:
                for difference in check.differences():
                    self.found[difference.kind] += 1
                    yield difference
            except TidyloadError as error:
                if part.state is self._state:
                    raise
                self.found[Kind.TABLE] += 1  # One table must not hide the others.
                yield Difference(Kind.TABLE, part.stream.spec.table.uri, None, f"It was not checked. {error}")
            self.checked.update(check.checked)


class Verification:
    """Listings and counts go to a database on disk, and each file's state takes its own out of it.

    Of a stream with many tables, this checks only the files that no table took.
    """

    def __init__(self, state: State, *, accept_removed: bool = False, report: Report = silent) -> None:
        self._state, self._accept_removed, self._report = state, accept_removed, report
        self._stream = state.stream()
        self._source, self._copies = self._stream.spec.source, Copies(self._stream)
        self._counted = self._has_table = not self._stream.spec.has_many_tables
        self._loading: list[Entry] = []
        self._removed: list[File] = []  # by someone else, and yet to be recorded as gone
        self.checked: Counter[str] = Counter()

    def differences(self) -> Iterator[Difference]:
        with closing(sqlite3.connect("")) as self._db:
            self._db.executescript(_TABLES)
            yield from self._count_rows() if self._has_table else ()
            # A batch in that snapshot is open still, or its files are recorded before the scan below.
            self._loading = open_entries(self._state.stream())
            listed = self._objects(own_files(self._stream.spec, self._source))
            self._db.executemany("INSERT INTO objects VALUES (?, ?, ?, ?, 0)", listed)
            self._report("Listing the archive")
            archived = self._copies.archive_listing() if self._has_table else ()
            self._db.executemany("INSERT INTO archived VALUES (?, ?, ?)", archived)
            self._note_pending()
            for page in aws.batched(self._state.files.scan_histories(), 1000):
                yield from self._check_files(page)
                self._report(f"Comparing: {self.checked['files']:,} files")
            yield from self._unrecorded()
            yield from self._unknown_rows()
        for path, detail in derived.differences(self._state) if self._counted else ():
            yield Difference(Kind.CURRENT_TABLE, path, None, detail)

    def _count_rows(self) -> Iterator[Difference]:
        location = self._stream.spec.table
        self._report("Counting the table's rows")
        try:
            stream, snapshot = position.open_checked(self._state, position.look(self._stream), record=False)
            change = stream.position.pause_reason
        except position.TableChanged as halt:
            snapshot, change = table_of(self._stream.spec).snapshot(), str(halt)
        if change:
            yield Difference(Kind.TABLE, location.uri, None, change)
        if snapshot is None:
            return
        yield from self._dropped_columns(snapshot)
        for path in missing_data_files(self._stream, snapshot):
            self._counted = False
            detail = "The table names it, but it is gone or changed, so no rows could be counted."
            yield Difference(Kind.DATA_FILE_MISSING, "s3://" + "/".join(location.object(path)), None, detail)
        if self._counted:  # Other streams can write to the same table, from other sources.
            ours = ((*count.origin, count.rows) for count in count_rows(snapshot, prefix=self._source.uri))
            try:
                self._db.executemany("INSERT INTO counts VALUES (?, ?, ?, ?)", ours)
            except TableError as error:
                self._counted = False
                yield Difference(Kind.TABLE, location.uri, None, f"No rows could be counted. {error}")

    def _dropped_columns(self, snapshot: Snapshot) -> Iterator[Difference]:
        """A rollback brings one back, and an alter that was cut short leaves it."""
        stream = self._stream
        for name in (each.name for each in column_memory.read(stream.spec, stream.name).dropped):
            own = Paths.of([name])
            if any(
                each.name in own or pruned(each.type, own.inside(each.name)) not in (None, each.type)
                for each in data_columns(snapshot)
            ):
                drop = command("alter", stream.name, "--drop", name)
                detail = f"It has the column {name}, which was dropped. `{drop}` removes it."
                yield Difference(Kind.TABLE, stream.spec.table.uri, None, detail)

    def _objects(self, folder: Location) -> Iterator[tuple[str, str, int, float]]:
        for number, each in enumerate(objects.listing(folder)):
            if not number % 1000:
                self._report(f"Listing {folder.uri}: {number:,} objects")
            yield each["Key"], objects.bare(each["ETag"]), each["Size"], each["LastModified"].timestamp()

    def _listed(self, key: str) -> bool:
        return bool(self._db.execute("SELECT 1 FROM objects WHERE key = ?", (key,)).fetchone())

    def _listed_in_archive(self, file: File) -> bool:
        same = "SELECT 1 FROM archived WHERE uri = ? AND etag = ? AND size = ?"
        return bool(self._db.execute(same, (file.move_location, file.etag, file.size)).fetchone())

    def _note_known(self, file: File) -> None:
        self._db.execute("UPDATE objects SET known = 1 WHERE key = ? AND etag = ?", (file.key, file.etag))

    def _note_pending(self) -> None:
        for file in waiting_files(self._state, self._stream, queued_uploads(self._state, self._stream)):
            self._note_known(file)
            self._db.execute("INSERT INTO pending VALUES (?, ?)", (self._source.uri_of(file.key), file.etag))
            self.checked.update(files=file.generation == 0, pending=not file.in_table)

    def _check_files(self, histories: list[History]) -> Iterator[Difference]:
        """A listing is old by now, so what it suggests is confirmed by a fresh look."""
        owners = Owners(self._stream, {each.versions[0].key: each for each in histories}, self._loading)
        unlisted, unarchived = [], []
        for history in histories:
            yield from self._check_rows(history, owners)
            # An overwrite is no loss, so only the last version that was found must be there.
            if (current := history.current) and not current.is_absent:
                self._note_known(current)
                unlisted += [] if self._listed(current.key) else [current]
            for file in history.versions:
                self.checked.update(files=1, archived=bool(file.move_location), skipped=not file.in_table)
                if file.move_location and not self._listed_in_archive(file):
                    unarchived.append(file)
        yield from filter(None, aws.parallel_map(self._check_archive, unarchived))
        yield from self._check_source(unlisted)
        self._record_removed()

    def _check_rows(self, history: History, owners: Owners) -> Iterator[Difference]:
        uri = self._source.uri_of(history.versions[0].key)
        rows: Counter[int] = Counter()
        counts = self._db.execute("SELECT etag, modified, n FROM counts WHERE uri = ?", (uri,)).fetchall()
        for etag, modified, number in counts:
            origin = Origin(uri, etag, modified)
            file = owners.owner(origin) or (None if owners.is_loading(origin) else history.with_etag(etag))
            if file:
                rows[file.generation] += number
                self._db.execute("DELETE FROM counts WHERE uri = ? AND etag = ? AND modified IS ?", origin)
        self.checked["rows"] += rows.total()
        for file in history.versions:
            found = rows[file.generation]
            too_new = not found and (file.batch_id or 0) > self._stream.progress.closed_batch
            differs = found != file.expected_rows or (file.mismatch and not file.is_absent)
            if self._counted and differs and not too_new:
                yield Difference(Kind.ROWS_DIFFER, uri, file.etag, self._why_differ(file, found))

    def _why_differ(self, file: File, found: int) -> str:
        has = f"The table has {found:,} of its rows"
        if file.state != FileState.INGESTED:
            return f"{has}, but it is {file.state}. {position.repair_advice(self._stream)}"
        erase = command("erase", self._stream.name)
        is_erased = self._state.decisions.erased_among([(file.key, file.sha256)])
        if is_erased and found > file.expected_rows:
            return (
                f"{has}, but {file.expected_rows:,} were left. `{erase}` deletes erased rows that came back. "
                "Delete any others yourself."
            )
        if file.is_lost or file.mismatch:
            return lacks_rows(self._stream, file, found).message
        finish = f" If an erasure was cut short, `{erase}` finishes it." if is_erased else ""
        were = "loaded" if file.accepted_rows is None else "left"
        return f"{has}, but {file.expected_rows:,} were {were}.{finish}"

    def _unknown_rows(self) -> Iterator[Difference]:
        owners = Owners(self._stream, {}, self._loading)
        joined = "counts LEFT JOIN pending USING (uri, etag)"
        left = self._db.execute(f"SELECT uri, etag, modified, n, pending.uri IS NOT NULL FROM {joined}")
        for uri, etag, modified, rows, is_pending in left:
            if owners.is_loading(Origin(uri, etag, modified)):
                continue
            has = f"The table has {rows:,} of its rows"
            if is_pending:
                advice = position.repair_advice(self._stream)
                yield Difference(Kind.ROWS_DIFFER, uri, etag, f"{has}, but it is PENDING. {advice}")
            else:
                yield Difference(Kind.ROWS_UNKNOWN, uri, etag, f"{has}, but the state has no record of it.")

    def _check_archive(self, file: File) -> Difference | None:
        uri, found = self._source.uri_of(file.key), self._copies.at_move_location(file)
        holds = self._copies.holds(found, [file]) if found else False
        if found and holds is None:
            detail = f"Only reading its copy can check it. {why_unreadable(found)}"
            return Difference(Kind.ARCHIVE_UNREADABLE, uri, file.etag, detail)
        if holds or self._accept(file):
            return None
        kind = Kind.ARCHIVE_CHANGED if found else Kind.ARCHIVE_MISSING
        now = "holds other bytes now" if found else "is gone"
        return Difference(kind, uri, file.etag, f"It was moved to {file.move_location}, which {now}.")

    def _check_source(self, files: list[File]) -> Iterator[Difference]:
        absent = aws.parallel_filter(lambda file: not objects.find(self._source.bucket, file.key), files)
        if not absent:
            return
        # A cleaner names a file in an intent before it removes it, and drops that once the file is marked.
        cleaning = {each for intent in self._state.intents.outstanding() for each in intent.files}

        def check(file: File) -> Difference | None:
            now = self._state.files.history(file.key, whole=False).current
            if now is None or now.id != file.id or now.is_absent or file.id in cleaning:
                return None
            was_cleaned = self._copies.cleaned_by_others(now) or any(self._copies.in_archives([now]))
            if was_cleaned or self._accept(now):
                return None
            detail = f"It is {now.state}, and something other than tidyload removed it from the source."
            return Difference(Kind.SOURCE_MISSING, self._source.uri_of(file.key), file.etag, detail)

        queued = queued_uploads(self._state, self._stream, {file.key for file in absent})
        pending = {upload.key for upload in queued}
        yield from filter(None, aws.parallel_map(check, (file for file in absent if file.key not in pending)))

    def _accept(self, file: File) -> bool:
        """Accept that someone else removed the file, or removed or edited its copy, if that was asked for."""
        if self._accept_removed:
            self._removed.append(file)
        return self._accept_removed

    def _record_removed(self) -> None:
        files, removed, self._removed = self._state.files, self._removed, []
        gone = (
            replace(file, gone_time=time.time(), move_location=None)
            if file.in_table
            else replace(file, state=FileState.SKIPPED_MISSING)
            for file in removed
        )
        if self._has_table:
            Ledger(self._stream).append(EntryKind.REMOVAL, gone)
        aws.parallel_map(
            lambda file: (files.mark_gone if file.in_table else files.mark_missing)(file), removed
        )

    def _without_table(self, listed: Iterable[tuple[str, str]]) -> Iterator[tuple[str, str]]:
        for page in aws.batched(listed, 1000):
            by_owner = selection.by_owner(self._state, self._stream, page, lambda each: each[0])
            yield from by_owner.get(self._state, [])

    def _unrecorded(self) -> Iterator[Difference]:
        listed: Iterable[tuple[str, str, float]] = self._db.execute(
            "SELECT key, etag, modified FROM objects WHERE NOT known ORDER BY key"
        )
        wanted = ((key, etag) for key, etag, at in listed if not why_ignored(self._stream.spec, key, at))
        for page in aws.batched(wanted if self._has_table else self._without_table(wanted), 1000):
            keys = {key for key, _ in page}
            # An upload leaves the queue only once it is recorded, so the queue is read first.
            known = {(each.key, each.etag) for each in queued_uploads(self._state, self._stream, keys)}
            histories = self._state.files.histories(keys)
            current = (each.current for each in histories.values())
            known |= {(file.key, file.etag) for file in current if file and not file.is_absent}
            suspects = [each for each in page if each not in known]
            there = aws.parallel_filter(lambda each: bool(objects.find(self._source.bucket, *each)), suspects)
            for key, etag in there:
                says = "says that it has left" if histories[key].with_etag(etag) else "has no record of it"
                detail = f"It is in the source, but the state {says}."
                yield Difference(Kind.UNRECORDED, self._source.uri_of(key), etag, detail)

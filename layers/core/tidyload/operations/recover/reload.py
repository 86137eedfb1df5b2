"""Replaces the rows of loaded files with what today's options make of them, in one commit.

It first compares each file with its rows, and leaves out those that would get worse.
It takes no lease. If the table's columns or the options change before its commit, it reads the files again.
"""

import hashlib
import math
import time
import uuid
from collections.abc import Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import NamedTuple

from tidyload import aws, engine
from tidyload.aws.objects import S3Object
from tidyload.cleaning.policy import UNTRACEABLE_ADVICE
from tidyload.engine import Engine
from tidyload.errors import CommitConflict, FileFault, TableError
from tidyload.loading.converter import Converter, LocalFile, Target
from tidyload.loading.downloads import Download, Wanted, fetch_groups
from tidyload.operations import Report
from tidyload.operations.named_files import named
from tidyload.operations.recover import losses
from tidyload.operations.recover.comparison import ColumnChange, Comparison, with_misfits
from tidyload.operations.recover.copies import Copies
from tidyload.schema.columns import ColumnConflict
from tidyload.state import State, column_memory
from tidyload.state.ledger import Ledger
from tidyload.state.manifests import BatchColumns, BatchFolder, Outcome
from tidyload.state.records import File, FileId, FileState, Stream
from tidyload.table import position, table_of
from tidyload.table.columns import lacking, layout
from tidyload.table.origin_rows import OriginIndex, is_from
from tidyload.table.origins import has_untraceable_rows, owners_now, rows_by_file, total
from tidyload.table.protocol import Origin, RowCount, Snapshot, Transaction, data_columns
from tidyload.table.rewrite import OLD_ROWS, Swap, first_missing, rewrite
from tidyload.table.writer import NO_BATCH
from tidyload.text import command
from tidyload.writing.data_files import SharedLayout

FILES_AT_ONCE = 1000


class Counts(NamedTuple):
    rows: int = 0
    rescued_rows: int = 0


@dataclass(frozen=True)
class Reloaded:
    """What became of one file, or would. With an error, it keeps its old rows."""

    file: File  # as it was before
    old: Counts  # what the table had of it
    counts: Counts | None = None
    error: str | None = None
    gets_worse: bool = False  # that is the error, so `force` would reload it
    misfit_rows: tuple[int, int] | None = None  # before and after; only in a preview

    @property
    def missing_rows(self) -> int:
        """The rows that a reload brings back."""
        return 0 if self.counts is None else max(self.file.expected_rows - self.old.rows, 0)


@dataclass(frozen=True)
class Preview:
    files: list[Reloaded]
    columns: list[ColumnChange]
    basis: dict[str, str]  # for each table, a hash of the options and columns that it holds for


def choose(
    state: State,
    keys: Sequence[str],
    *,
    since: float = -math.inf,
    until: float = math.inf,
    rescued: bool = False,
) -> list[File]:
    """The named files that were first loaded in that span of time and, if `rescued`, have misfits."""

    def is_wanted(file: File) -> bool:
        # A duplicate has no rows of its own, and a file that is not recorded yet may not be in the table.
        is_loaded = file.state == FileState.INGESTED and since <= (file.processed_time or 0) < until
        return is_loaded and bool(file.rescued_rows or not rescued)

    files = named(state, keys, is_wanted)
    if not (rescued and files):
        return files
    stream, snapshot = position.open_checked(state, state.stream(), record=False)
    uris = [stream.spec.source.uri_of(file.key) for file in files]
    found = with_misfits(snapshot, uris) if snapshot else set()
    return [file for file, uri in zip(files, uris, strict=True) if (uri, file.etag) in found]


def preview(state: State, files: list[File], report: Report) -> Preview:
    """Reads the files, and tells what a reload would make of each. It changes neither them nor the table."""
    stream, snapshot = position.open_writable(state, state.stream(), record=False)
    losses.catch_up(state, [file.key for file in files])
    return _Reading(state, stream, snapshot, files).compare(report)


def replace_rows(
    state: State, files: list[File], report: Report, *, force: bool, previewed: Preview | None
) -> list[Reloaded]:
    """With `force`, also the files that get worse. `previewed` spares a second comparison, while it holds."""
    if not files:
        return []
    losses.catch_up(state, [file.key for file in files])
    with engine.connect() as db:
        return _Reload(state, files, db, report, force, previewed).run()


class _Reading:
    """The files, read into new data files with the options and the columns of one moment."""

    def __init__(self, state: State, stream: Stream, snapshot: Snapshot | None, files: list[File]) -> None:
        self._state, self.stream, self._snapshot, self._files = state, stream, snapshot, files
        self._memory = column_memory.read(stream.spec, stream.name)
        self._planned, self.layout = data_columns(snapshot), SharedLayout(layout(snapshot, stream.spec))
        self._spec = self._memory.applied(stream.spec, self._planned)
        described = repr((stream.spec.given, self._planned, self._memory.drop_version))
        self._basis = hashlib.sha256(described.encode()).hexdigest()
        self.ingested_at = time.time_ns() // 10**6 * 1000  # Athena's OPTIMIZE keeps only milliseconds.
        self.old = _rows(state, stream, snapshot, files)
        self.errors = _untraceable(snapshot, files, self.old) | _refusals(state, files)
        self.counts: dict[FileId, Counts] = {}
        self._worse: set[FileId] = set()

    @property
    def done(self) -> list[File]:
        return [file for file in self._files if file.id in self.counts]

    def result(self, file: File) -> Reloaded:
        found = self.counts.get(file.id), self.errors.get(file.id)
        return Reloaded(file, _sum(self.old[file.id]), *found, gets_worse=file.id in self._worse)

    def compare(self, report: Report) -> Preview:
        with TemporaryDirectory(prefix=engine.SCRATCH_PREFIX) as scratch:
            comparison = Comparison(self._spec, self._snapshot, Path(scratch))
            for group in self._download(Path(scratch)):
                for file, local in group:
                    try:
                        comparison.read(file, local, self.old[file.id])
                    except FileFault as fault:
                        self.errors[file.id] = str(fault)
                report(f"Comparing: {len(comparison.files):,} of {len(self._files):,} files")
            columns = comparison.finish()
        results = {file.id: self.result(file) for file in self._files}
        for each in comparison.files.values():
            results[each.file.id] = replace(
                results[each.file.id],
                counts=Counts(each.rows, each.rescued_rows),
                error=each.harm,
                gets_worse=bool(each.harm),
                misfit_rows=(each.old_misfit_rows, each.misfit_rows),
            )
        return Preview(list(results.values()), columns, {self.stream.name: self._basis})

    def leave_out_worse(self, previewed: Preview | None, report: Report) -> None:
        """Also the files that could not be compared."""
        is_valid = previewed and previewed.basis.get(self.stream.name) == self._basis
        known = {each.file.id: each for each in previewed.files} if previewed and is_valid else {}
        if any(file.id not in known for file in self._files):
            known = {each.file.id: each for each in self.compare(report).files}
        for each in (known[file.id] for file in self._files if file.id not in self.errors):
            if each.error:
                self.errors[each.file.id] = each.error
                self._worse |= {each.file.id} if each.gets_worse else set()

    def read(self, scratch: Path, report: Report) -> None:
        stream = self.stream
        target = Target(self._planned, self.layout, NO_BATCH, stream.uid, self.ingested_at)
        # Maintenance removes the folder in time, as that of a batch that has closed.
        registry = BatchColumns(BatchFolder(stream, f"{NO_BATCH}-{uuid.uuid4().hex[:12]}"), self._planned)
        converter = Converter(self._spec, target, registry, scratch, lambda: math.inf)
        for group in self._download(scratch):
            for (file, _), result in zip(group, converter.convert([each for _, each in group]), strict=True):
                if isinstance(result, FileFault):
                    self.errors[file.id] = str(result)
                else:
                    self.counts[file.id] = Counts(result.rows, result.rescued_rows)
            report(f"Reading: {len(self.counts):,} of {len(self._files):,} files")
        self.columns, self.parts = converter.close()

    def _download(self, scratch: Path) -> Iterator[list[tuple[File, LocalFile]]]:
        """Groups of the files that have no error yet, from wherever their bytes are now."""
        copies = Copies(self.stream)
        for some in aws.batched([file for file in self._files if file.id not in self.errors], FILES_AT_ONCE):
            missed = yield from self._try_download(copies, some, scratch)
            # A cleaner can move a file between the look and the download.
            missed = yield from self._try_download(copies, [f for f in some if f.id in missed], scratch)
            self.errors |= missed

    def _try_download(
        self, copies: Copies, files: list[File], scratch: Path
    ) -> Generator[list[tuple[File, LocalFile]], None, dict[FileId, str]]:
        """Yields those that still have the bytes that were loaded. Returns the errors of those not found."""
        history, readable, missed = self._state.files.history, [], {}
        found = aws.parallel_map(lambda file: copies.find(history(file.key).same_bytes(file)), files)
        for file, copy in zip(files, found, strict=True):
            if copy is None:
                missed[file.id] = "Its bytes are in neither the source nor the archive."
            elif copy.is_frozen:
                self.errors[file.id] = copy.thaw_advice
            else:
                readable.append((file, copy))
        for group in _fetch(readable, scratch):
            same = []
            for file, got in group:
                if isinstance(got, Outcome):
                    (missed if got.state == FileState.SKIPPED_MISSING else self.errors)[file.id] = got.error
                elif file.sha256 not in (None, got.sha256):  # It has no hash if a repair found no copy.
                    self.errors[file.id] = "Its copy no longer holds the bytes that were loaded."
                else:  # The rows name the file as it was loaded, not its copy.
                    local = LocalFile(file.key, file.etag, self._modified(file), got.size, got.open)
                    same.append((file, local))
            yield same
        return missed

    def is_outdated(self) -> bool:
        """A slow reload must not undo a newer one, an accepted deletion or the drop of a column."""
        now, given = self._state.stream(), self.stream.spec.given
        if now.spec.given != given or column_memory.drops_changed(now, self._memory, given):
            return True
        return bool(_refusals(self._state, self.done))

    def _modified(self, file: File) -> int:
        """The rows keep their place among the key's versions."""
        times = (file.source_modified, *(each.origin.modified for each in self.old[file.id]))
        return next(filter(None, times), round((file.create_time or 0) * 1e6))


class _Sent(NamedTuple):
    reading: _Reading
    transaction: Transaction


class _Reload:
    def __init__(
        self,
        state: State,
        files: list[File],
        db: Engine,
        report: Report,
        force: bool,
        previewed: Preview | None,
    ) -> None:
        self._state, self._files, self._db, self._report = state, files, db, report
        self._force, self._previewed = force, previewed
        self._stream = state.stream()
        self._index = OriginIndex(db, [self._stream.spec.source.uri_of(file.key) for file in files])
        self._owners: dict[Origin, FileId | None] = {}
        self._reading: _Reading | None = None  # None until the files are read, and when that is outdated
        self._sent: _Sent | None = None  # the last commit that was tried

    def run(self) -> list[Reloaded]:
        swapped = rewrite(self._db, self._plan, lambda *_: self._report("Rewriting the table"))
        if swapped and self._sent:
            self._reading = self._sent.reading
            self._record(*self._sent)
        assert self._reading is not None
        return list(map(self._reading.result, self._files))

    def _plan(self) -> Swap | None:
        stream, snapshot = position.open_writable(self._state, self._state.stream())
        if (reading := self._reading) is None:
            self._reading = _Reading(self._state, stream, snapshot, self._files)
            if not self._force:
                self._reading.leave_out_worse(self._previewed, self._report)
            self._reading.read(self._db.scratch, self._report)
            return self._plan()
        if not reading.counts or (snapshot is None and not reading.parts):
            return None
        if not self._is_ready(stream, snapshot, reading) or snapshot is None:
            raise CommitConflict("The table's columns or the options kept changing.")
        by_file = self._index.origins(snapshot)
        origins = self._owned_by(reading.done, {origin for found in by_file.values() for origin in found})
        transaction = position.next_transaction(stream, snapshot)
        return Swap(
            snapshot,
            [file for file, found in by_file.items() if not origins.isdisjoint(found)],
            [transaction],
            select=f"FROM {OLD_ROWS} WHERE NOT {is_from(self._db, origins)}",
            add=reading.parts,
            mapping_id=origins,
            before_commit=lambda: self._before_commit(stream, snapshot, _Sent(reading, transaction)),
        )

    def _is_ready(self, stream: Stream, snapshot: Snapshot | None, reading: _Reading) -> bool:
        """Whether the table can take the new data files. If not, this makes one step towards that."""
        written_with = reading.layout.current
        if snapshot is None:
            table_of(stream.spec).create(reading.columns, written_with.partition_by, written_with)
            return False
        if stream.position.table_id is None:
            self._state.streams.pin_table(stream, snapshot.position())
            return False
        try:
            new_columns = lacking(snapshot, reading.columns, written_with)
        except ColumnConflict:
            new_columns = None
        fits = snapshot.layout.places_files_like(written_with)
        # New columns are a commit of their own, and an outdated reading could add one that was dropped.
        if new_columns is None or not fits or (new_columns and reading.is_outdated()):
            self._reading = None
            return False
        if new_columns:
            snapshot.add_columns(new_columns, written_with)
        return not new_columns

    def _owned_by(self, files: list[File], origins: set[Origin]) -> set[Origin]:
        """Those of the origins that are these versions of their keys."""
        if new := origins - self._owners.keys():
            bucket = self._stream.spec.source.uri_of("")
            owners = owners_now(self._state, {origin.uri.removeprefix(bucket) for origin in new})
            self._owners |= {origin: owner.id if (owner := owners.owner(origin)) else None for origin in new}
        wanted = {file.id for file in files}
        return {origin for origin in origins if self._owners[origin] in wanted}

    def _before_commit(self, stream: Stream, snapshot: Snapshot, sent: _Sent) -> None:
        reading = sent.reading
        if reading.is_outdated() or first_missing(snapshot, reading.parts):
            self._reading = None
            raise CommitConflict("The options kept changing, or the new data files were deleted.")
        if sent != self._sent:
            at, counts = reading.ingested_at, reading.counts
            files = (replace(file, **counts[file.id]._asdict(), ingested_at=at) for file in reading.done)
            Ledger(stream).record_reload(files, sent.transaction)
        self._sent = sent

    def _record(self, reading: _Reading, transaction: Transaction) -> None:
        files, counts = reading.done, dict(reading.counts)
        times = dict.fromkeys(counts, reading.ingested_at)
        while True:
            self._report("Recording the new counts")
            aws.parallel_map(lambda each: self._set_counts(each, counts[each], times[each]), list(counts))
            # A later reload of the same files may have recorded its counts before these.
            latest = table_of(self._stream.spec).snapshot()
            logged = latest.transaction_version(transaction.id) if latest else None
            if logged is None or logged <= transaction.version:
                break
            for each, found in _rows(self._state, self._stream, latest, files).items():
                # Fewer rows may also mean that someone has deleted some, which must not be recorded as right.
                if found and (at := found[0].ingested_at) and at != times[each]:
                    counts[each], times[each] = _sum(found), at
            transaction = Transaction(transaction.id, logged)
        losses.clean_again(self._state, {file.key for file in files})

    def _set_counts(self, identity: FileId, counts: Counts, ingested_at: int) -> None:
        files = self._state.files
        while file := files.find_all([identity]).get(identity):
            if files.set_counts(file, *counts, ingested_at):
                more = Counts(counts.rows - (file.rows or 0), counts.rescued_rows - (file.rescued_rows or 0))
                if any(more):
                    self._state.streams.add_totals(0, *more)
                return


def _fetch(
    copies: list[tuple[File, S3Object]], scratch: Path
) -> Iterator[list[tuple[File, Download | Outcome]]]:
    """A group at a time. A group's local files go when the next is asked for."""
    for bucket in dict.fromkeys(copy.bucket for _, copy in copies):
        some = [(file, copy) for file, copy in copies if copy.bucket == bucket]
        wanted = [Wanted(c.key, c.etag, c.size, c.version, c.version is not None, c.owner) for _, c in some]
        files = (file for file, _ in some)
        for group in fetch_groups(bucket, wanted, scratch):
            yield list(zip(islice(files, len(group)), group, strict=True))


def _rows(
    state: State, stream: Stream, snapshot: Snapshot | None, files: list[File]
) -> dict[FileId, list[RowCount]]:
    try:
        owners = owners_now(state, {file.key for file in files})
        return rows_by_file(stream, snapshot, files, owners, rescued=True)
    except TableError as error:
        verify = command("verify", stream.name)
        raise TableError(f"The table cannot be read. Run `{verify}`. {error}") from None


def _refusals(state: State, files: list[File]) -> dict[FileId, str]:
    erased = state.decisions.erased_among((file.key, file.sha256) for file in files)
    undo = f"{command('verify', state.name)} URI --accept-deleted-rows --undo"
    return {
        file.id: "Some of its rows were deleted on purpose, and a reload would bring them back. "
        f"To allow that, run `{undo}`."
        if (file.key, file.sha256) in erased
        else "It gave no rows, and the next run reads it again."
        for file in files
        if (file.key, file.sha256) in erased or (file.reread and not file.is_absent)
    }


def _untraceable(
    snapshot: Snapshot | None, files: list[File], rows: dict[FileId, list[RowCount]]
) -> dict[FileId, str]:
    """The rows that these files seem to lack may be there without their origin, and would be doubled."""
    short = [file.id for file in files if total(rows[file.id]) < file.expected_rows]
    return dict.fromkeys(short, UNTRACEABLE_ADVICE) if short and has_untraceable_rows(snapshot) else {}


def _sum(counts: list[RowCount]) -> Counts:
    return Counts(sum(each.rows for each in counts), sum(each.rescued_rows for each in counts))

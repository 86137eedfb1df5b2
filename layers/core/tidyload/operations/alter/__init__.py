"""Changes the types of columns, or drops columns, from the table alone and in one commit.

It takes no lease, and changes no stream's options: the table remembers what was dropped and retyped. A batch
that was read before that aborts, and is read again. Rows keep their origin and `_ingested_at`, so the proof
that cleaning needs still holds.
"""

from collections.abc import Collection, Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow as pa
import pyarrow.compute as pc

from tidyload import aws, engine
from tidyload.config.partitioning import Term
from tidyload.config.read_options import ReadOptions
from tidyload.errors import FileFault, SettingsError, TidyloadError
from tidyload.operations import NotInTable, Report, selection, silent
from tidyload.operations.alter.plan import AlterPlan, Dropping, Request, no_such_column, plan
from tidyload.operations.alter.rows import Alterer, Count
from tidyload.operations.control import derived
from tidyload.schema import ddl, paths
from tidyload.schema.column_names import folded
from tidyload.schema.columns import RESCUED, Field
from tidyload.state import State, column_memory
from tidyload.state.records import File
from tidyload.table import catalog, position, streams, table_of
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.origin_rows import count_rows
from tidyload.table.origins import owners_now
from tidyload.table.protocol import FILE_NUMBER, Snapshot, data_columns
from tidyload.table.rewrite import Swap, rewrite, steps


@dataclass(frozen=True)
class TypeChange:
    column: str
    old_type: str | None  # None for a new column
    new_type: str
    moved_in: int  # rescued values that now fit
    moved_out: int  # values that no longer fit, and are rescued
    still_rescued: int


@dataclass(frozen=True)
class Drop:
    column: str
    rescued_copies: int  # for a nested field, also the values of its column that lose it
    unparsed_rows: int  # whose rescued text may hold its values: extra fields, damaged records, titles
    kept_out: list[str]  # the names that later files lose; none for a leftover column
    earlier_columns: list[str]  # those that stay, although one of these names fed them before a rename


@dataclass(frozen=True)
class Undrop:
    column: str
    still_dropped_by: list[str]  # the streams whose `dropColumns` names it


@dataclass(frozen=True)
class Alteration:
    """What an alter did, or would."""

    types: list[TypeChange]
    drops: list[Drop]
    undrops: list[Undrop]
    rows: int = 0  # in the data files that are rewritten
    bytes: int = 0  # of those files
    rewrites: bool = False  # False if the table's columns and rows are as they should be already
    derived_behind: dict[str, str] = field(default_factory=dict)  # by stream; dropped values are gone
    derived_errors: dict[str, str] = field(default_factory=dict)  # by stream; dropped values may remain
    tables: dict[str, "Alteration"] = field(default_factory=dict)  # of a stream with many, each one's own
    passed_over: dict[str, str] = field(default_factory=dict)  # why, for each that lacks the columns


def preview(state: State, request: Request, report: Report = silent) -> Alteration:
    """Reads only the columns concerned, and writes nothing."""
    return _Alter(state, request, report).preview()


def alter(state: State, request: Request, report: Report = silent) -> Alteration:
    """Can be cut short and run again. Returns what `preview` found just before."""
    job = _Alter(state, request, report)
    found, stream = job.preview(), state.stream()
    # First, so that no load can bring a dropped column back after the commit.
    memory = column_memory.update(stream.spec, job.wanted.remembering)
    if not request.types and not request.drops:
        return found
    if request.drops:
        for loading in (each.stream() for each in job.states):
            if loading.progress.open_batch:  # Its files stay in the queue, and are read again.
                position.fence(loading, loading.progress.batch)
        report("Removing the values from work files")
        column_memory.scrub_work_files(stream, memory)
    with engine.connect() as db:
        swapped = rewrite(
            db,
            job.swap,
            progress=lambda done, of: report(f"Rewriting the table: {done:,} of {of:,} data files"),
        )
    report("Updating the streams")
    for each in job.states:
        _recount_rescued_rows(each)
    behind, errors = {}, {}
    for each in job.states:
        with suppress(TidyloadError, *aws.SERVICE_ERRORS):  # The stream tries again.
            catalog.register(each.stream())
        try:
            if why := derived.forget(each, columns=[drop.column for drop in found.drops]):
                behind[each.name] = why
        except (TidyloadError, *aws.SERVICE_ERRORS) as error:
            errors[each.name] = str(error)
    return replace(found, rewrites=swapped, derived_behind=behind, derived_errors=errors)


class _Alter:
    def __init__(self, state: State, request: Request, report: Report) -> None:
        self._state, self._request, self._report = state, request, report
        spec = state.stream().spec
        self.states = selection.sharing(state)
        self._specs = {each.name: each.stream().spec for each in self.states}
        self._memory = column_memory.read(spec, state.name)
        self._planned_for: list[Field] | None = None  # the table's columns

    def preview(self) -> Alteration:
        snapshot, wanted = self._open(), self.wanted
        undrops = [
            Undrop(
                name, [stream for stream, spec in self._specs.items() if folded(name) in spec.reading.dropped]
            )
            for name in wanted.undrops
        ]
        if snapshot is None or not (wanted.retypings or wanted.drops):
            return Alteration([], [], undrops)
        self._survey(snapshot)
        counts = self._alterer.counts
        changes = [
            TypeChange(
                name := each.new.name,
                ddl.write_type(each.old.type) if each.old else None,
                ddl.write_type(each.new.type),
                *(counts[name, what] for what in (Count.MOVED_IN, Count.MOVED_OUT, Count.STILL_RESCUED)),
            )
            for each in wanted.retypings
        ]
        for change in changes:
            if not (change.old_type or change.moved_in or change.still_rescued):
                raise no_such_column(change.column, data_columns(snapshot))
        dropped = [self._described(drop, snapshot) for drop in wanted.drops]
        _check_time_partitions(snapshot, changes, dropped)
        files, target = self._to_rewrite(snapshot)
        rows, size = sum(file.rows or 0 for file in files), sum(file.size for file in files)
        return Alteration(changes, dropped, undrops, rows, size, bool(files or target))

    def swap(self) -> Swap | None:
        """For one attempt to commit, on the table as it is now."""
        if (snapshot := self._open()) is None:
            return None
        files, target = self._to_rewrite(snapshot)
        if not files and not target:
            return None
        transaction = position.next_transaction(self._stream, snapshot)
        return Swap(
            snapshot,
            files,
            [transaction],
            map_batch=self._alterer.apply,
            target=target,
            mapping_id=self.wanted,
        )

    def _open(self) -> Snapshot | None:
        """Open the table, and plan anew if its columns have changed."""
        self._stream, snapshot = position.open_writable(self._state, self._state.stream(), record=False)
        is_loaded = snapshot and any(column.name == RESCUED for column in snapshot.columns)
        if not is_loaded and (self._request.types or self._request.drops):
            raise NotInTable(
                "No file has been loaded yet, so there is nothing to alter. "
                "Set schemaHints or dropColumns with `tidyload deploy`."
            )
        if snapshot and self._planned_for == snapshot.columns:
            return snapshot
        self._planned_for = snapshot.columns if snapshot else None
        partition_by = snapshot.partition_by if snapshot else []
        self.wanted: AlterPlan = plan(
            self._request, data_columns(snapshot), partition_by, self._specs, self._memory
        )
        reading_of = lru_cache(4096)(self._reading_of)
        self._alterer = Alterer(self.wanted, snapshot.columns if snapshot else [], reading_of, self._scan)
        self._surveyed, self._changing = FileSet(), FileSet()  # In the latter, a value would move or go.
        return snapshot

    def _to_rewrite(self, snapshot: Snapshot) -> tuple[FileSet, Snapshot | None]:
        """The data files that must change, and the table with its new columns if they differ."""
        columns = self.wanted.columns(snapshot.columns)
        target = snapshot.altered(columns) if columns != snapshot.columns else None
        if target and not target.reads_old_files:
            return snapshot.files(), target
        self._survey(snapshot)
        return FileSet(file for file in snapshot.files() if file in self._changing), target

    def _survey(self, snapshot: Snapshot) -> None:
        """Read the data files that have not been read yet."""
        files, done = FileSet(file for file in snapshot.files() if file not in self._surveyed), 0
        for step in steps(files):
            self._report(f"Reading the table: {done:,} of {len(files):,} data files")
            for rows in _batches(snapshot, self._alterer.needed, step):
                for number in pc.unique(rows[FILE_NUMBER]).to_pylist():
                    if self._alterer.survey(rows.filter(pc.equal(rows[FILE_NUMBER], number))):
                        self._changing.update([step[number]])
            self._surveyed.update(step)
            done += len(step)

    def _scan(self, columns: list[str]) -> Iterator[pa.RecordBatch]:
        if snapshot := table_of(self._stream.spec).snapshot():
            yield from _batches(snapshot, columns, snapshot.files())

    def _reading_of(self, uri: str | None) -> ReadOptions:
        for spec in self._specs.values():
            if uri and uri.startswith(spec.source.uri):
                with suppress(FileFault):  # Options whose globs overlap here can contradict each other.
                    return spec.reading_for(uri.removeprefix(spec.source.uri))
        return self._specs[self._state.name].reading

    def _described(self, drop: Dropping, snapshot: Snapshot) -> Drop:
        counts, columns = self._alterer.counts, data_columns(snapshot)
        copies, names = counts[drop.name, Count.REMOVED], drop.remembered.names if drop.remembered else []
        # One that was dropped before is accepted, so that an alter that was cut short can be run again.
        known = self._stream.spec.reading.dropped | {folded(column.name) for column in self._memory.dropped}
        in_table = any(paths.is_within(folded(path), folded(drop.name)) for path, _ in paths.leaves(columns))
        if not (copies or in_table or folded(drop.name) in known | {folded(each.name) for each in columns}):
            if folded(new := self._stream.spec.reading.column_name(drop.name)) in map(
                folded, (c.name for c in columns)
            ):
                raise SettingsError(f"The name {drop.name} in files goes to the column {new}, so drop that.")
            raise no_such_column(drop.name, columns)
        kept_out = list({folded(name): name for name in names}.values())
        earlier = [
            each.name for each in self.wanted.columns(columns) if folded(each.name) in map(folded, names)
        ]
        return Drop(drop.name, copies, counts[drop.name, Count.UNCERTAIN_ROWS], kept_out, earlier)


def _batches(snapshot: Snapshot, columns: list[str], files: Collection[DataFile]) -> Iterator[pa.RecordBatch]:
    with TemporaryDirectory(prefix=engine.SCRATCH_PREFIX) as scratch:
        yield from streams.batches(snapshot.scan(columns, files, positions=True, scratch=Path(scratch)))


def _check_time_partitions(snapshot: Snapshot, changes: list[TypeChange], drops: list[Drop]) -> None:
    """An alter leaves each row in its partition, so the times that chose it must stay as they are."""
    changing = [drop.column for drop in drops] + [
        each.column
        for each in changes
        # Text has been read as times for the partitions already.
        if (each.old_type != each.new_type and (each.old_type, each.new_type) != ("STRING", "TIMESTAMP"))
        or each.moved_in
        or each.moved_out
    ]
    for term in [*snapshot.layout.terms, *filter(None, map(Term.of, snapshot.columns))]:
        if term.unit and folded(term.source) in map(folded, changing):
            raise SettingsError(
                f"The table is partitioned by {term.field.source_name}, so {term.source} cannot change. To "
                "move rescued times into it, correct the options and run `tidyload reload`."
            )


def _recount_rescued_rows(state: State) -> None:
    """Make each file's count of rescued rows, and the stream's, say what the table now has."""
    stream = state.stream()
    snapshot, bucket = table_of(stream.spec).snapshot(), stream.spec.source.uri_of("")

    def correct(file: File, rescued_rows: int) -> int:
        is_set = state.files.set_counts(file, file.rows or 0, rescued_rows, file.ingested_at)
        return rescued_rows - (file.rescued_rows or 0) if is_set else 0

    prefix = stream.spec.source.uri
    found = count_rows(snapshot, prefix=prefix, rescued=True, may_download=True) if snapshot else []
    for counts in aws.batched(found, 500):
        owners = owners_now(state, {count.origin.uri.removeprefix(bucket) for count in counts})
        stale = [
            (file, count.rescued_rows)
            for count in counts
            # Setting the counts would clear a repair's doubt about the file.
            if (file := owners.owner(count.origin)) and not file.mismatch
            if file.rescued_rows != count.rescued_rows
        ]
        if change := sum(aws.parallel_map(lambda each: correct(*each), stale)):
            state.streams.add_totals(rescued_rows=change)

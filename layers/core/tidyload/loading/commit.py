"""Adds the open batch to the table exactly once, marks its files, and closes it.

It first settles what each slice adds to the batch. Every committer comes to the same results.
"""

import re
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from typing import Any

from tidyload import aws
from tidyload.config.partitioning import Term
from tidyload.errors import CommitConflict, Halted, TidyloadError
from tidyload.loading.outcomes import Tally, record_outcomes
from tidyload.schema import paths
from tidyload.schema.columns import ColumnConflict, Field, merge
from tidyload.state import State, column_memory
from tidyload.state.lease import Lease
from tidyload.state.manifests import BatchFolder, Failure, Manifest, Part, SliceResult
from tidyload.state.pending import page_time
from tidyload.state.records import Batch, Stream
from tidyload.state.signals import SchemaChange, Signals
from tidyload.table import position, table_of
from tidyload.table.columns import lacking
from tidyload.table.conflicts import retry_conflicts
from tidyload.table.layout import Layout
from tidyload.table.position import aborted, added
from tidyload.table.protocol import Commit, Snapshot, Transaction
from tidyload.table.rewrite import first_missing

# After this many commits have died, the next aborts the batch. The workflow makes four attempts in a run.
MAX_DEATHS = 2
_KEPT_DYING = "Its commit kept running out of memory or time, or failing, so its files go in smaller batches."
# What one commit takes of the slices' `commit_bytes`. A Delta checkpoint needs many times the memory.
# Lowering it needs a migration, or slices of an open batch that is in the table would be loaded again.
MAX_COMMIT_BYTES = 32 << 20
_READ_AT_ONCE = 4  # one slice's result can be a little larger than that
# Lambda's own errors and a broken deployment. Lambda.Unknown can be a timeout.
_NO_FAULT_OF_A_FILE = re.compile(
    r"Lambda\.(?!Unknown).*|Runtime\.(ImportModuleError|HandlerNotFound|UserCodeSyntaxError)"
    r"|ImportError|ModuleNotFoundError|Halted|SettingsError|TidyloadError|States\.Permissions"
)
Report = dict[str, Any]  # what the workflow says of one slice: its `outage`, or the `error` that it caught


class BatchClosed(Exception):
    """Another committer finished the batch."""


@dataclass
class Settled:
    manifest: Manifest
    layout: Layout  # it includes those that the slices' data files were written with
    results: list[SliceResult]

    @property
    def parts(self) -> list[Part]:
        return [part for result in self.results for part in result.parts]

    @property
    def columns(self) -> list[Field]:
        """Those that the batch's files have."""
        columns: list[Field] = []
        for result in self.results:
            columns = merge(columns, result.columns)
        return columns


@dataclass(frozen=True)
class Committed(Tally):
    aborted: bool = False  # and not just to be split. A run ends after a few of these.
    failed: bool = False  # loading must end, and the run has the reason


@dataclass(frozen=True)
class Logged:
    transaction: int | None
    version: int | None = None
    reason: str = ""  # why this attempt aborted the batch


def commit(state: State, lease: Lease, name: str, reports: list[Report]) -> Committed:
    stream = lease.check(state.stream())
    if stream.progress.open_batch != name:
        return Committed()
    folder = BatchFolder(stream, name)
    try:
        batch = settle(state, stream, folder, reports)
        # This also shows that the batch was open while its results were read. Closing deletes them.
        if not (attempts := state.streams.count_commit_attempt(stream, lease)):
            raise BatchClosed
        give_up = attempts > MAX_DEATHS
        try:
            logged = _log_batch(state, stream, batch, give_up)
        except (TidyloadError, *aws.SERVICE_ERRORS):  # The batch is not to blame.
            state.streams.uncount_commit_attempt(stream, lease)
            raise
    except BatchClosed:
        return Committed()
    except Halted as halt:
        state.runs.note(lease.run_id, error=str(halt))
        return Committed(failed=True)

    is_aborted = batch is None or logged.transaction == aborted(stream.progress.batch)
    tally = _close(state, stream, lease, batch, logged, is_aborted=is_aborted, give_up=give_up)
    results = batch.results if batch else []
    if results:
        with suppress(*aws.SERVICE_ERRORS):  # Maintenance removes the whole folder in time.
            folder.delete_results(len(results))
    # An outage that an earlier run met may be over, so only one of this run's own ends the run.
    outage = next((result.error for result in results if result.failure == Failure.OUTAGE), None)
    failed = bool(outage) and any(_failure_of(report).failure == Failure.OUTAGE for report in reports)
    if failed:
        state.runs.note(
            lease.run_id, error=f"A service failed, so some files wait for the next run: {outage}"
        )
    return Committed(**vars(tally), aborted=is_aborted and not give_up, failed=failed)


def settle(state: State, stream: Stream, folder: BatchFolder, reports: list[Report]) -> Settled | None:
    """None if the manifest is gone. The answer holds only if the batch is still open afterwards."""
    manifest = folder.manifest()
    if manifest and (settled := _admit(stream, folder, manifest, folder.result)):
        return settled
    _, snapshot = position.open_writable(state, stream)
    batch = stream.progress.batch
    is_committed = snapshot and snapshot.transaction_version(stream.app_id) == position.added(batch)

    def read_or_fail(index: int) -> SliceResult | None:
        """Writing a failure where there is no result shuts out a late ingest."""
        failure = _failure_of(reports[index] if index < len(reports) else {})
        return folder.result(index) or (None if is_committed else folder.write_result(index, failure))

    # If it is committed, a rival may have written the missing results since they were read.
    settled = _admit(stream, folder, manifest, read_or_fail) if manifest else None
    if settled or not is_committed:
        return settled
    if state.stream().progress.open_batch != stream.progress.open_batch:
        raise BatchClosed  # and its results were deleted, as they should be
    raise Halted(
        f"Batch {batch} is in the table, but its record in {folder.folder.location.uri} was deleted, "
        f"so its files cannot be marked as loaded. {position.repair_advice(stream)}"
    )


def _failure_of(report: Report) -> SliceResult:
    error = str(report.get("error") or "")
    if report.get("outage") or _NO_FAULT_OF_A_FILE.fullmatch(error):
        return SliceResult(failure=Failure.OUTAGE, error=report.get("outage") or error)
    return SliceResult(failure=Failure.DIED, error=error or "no result")


def _admit(
    stream: Stream, folder: BatchFolder, manifest: Manifest, read: Callable[[int], SliceResult | None]
) -> Settled | None:
    """Takes the slices in order, and turns away those that cannot go in. None if a result is missing.

    A refusal replaces the slice's result, since `repair` may have only the results to go by. It keeps its
    `commit_bytes`, so that a committer who finds it decides the same about the later slices.
    """
    planned = Layout.decode(manifest.layout)
    settled, columns, taken = Settled(manifest, planned, []), manifest.columns, 0
    for indexes in aws.batched(range(len(manifest.slices)), _READ_AT_ONCE):
        for index, result in zip(indexes, aws.parallel_map(read, indexes), strict=True):
            if result is None:
                return None
            size, wider = result.commit_bytes, merge(columns, result.columns)
            layout = Layout.decode(result.layout) if result.layout else planned
            has_room = not size or not taken or taken + size <= MAX_COMMIT_BYTES
            taken += size if has_room else 0
            if not has_room:
                failure, error = Failure.PUT_OFF, ""
            elif wider != columns and not table_of(stream.spec).accepts(wider):
                failure, error = Failure.DIED, "the table refuses its columns' names"  # Each is read alone.
            elif not (layout.includes(settled.layout) or settled.layout.includes(layout)):
                failure, error = Failure.OUTAGE, "the batch's layout was deleted"
            else:
                settled.results.append(result)
                settled.layout = layout if layout.includes(settled.layout) else settled.layout
                columns = wider
                continue
            settled.results.append(SliceResult(failure=failure, error=error, commit_bytes=size))
            if not result.failure:
                folder.replace_result(index, settled.results[-1])
    return settled


def _log_batch(state: State, stream: Stream, batch: Settled | None, give_up: bool) -> Logged:
    """Make the table say, once, whether the batch was added or aborted."""
    name, number = stream.progress.open_batch, stream.progress.batch
    if batch:
        column_memory.note_names(stream, batch.manifest.memory, [result.names for result in batch.results])

    def attempt() -> Logged:
        nonlocal stream
        stream, snapshot = position.open_writable(state, stream)
        if stream.progress.open_batch != name:
            raise BatchClosed
        logged = snapshot.transaction_version(stream.app_id) if snapshot else None
        if snapshot and logged in (added(number), aborted(number)):
            return Logged(logged, snapshot.version_of(Transaction(stream.app_id, logged or 0)))
        # Every committer has the same results, so each finds alike that there is nothing to add.
        if not (batch.parts or batch.columns if batch else snapshot):
            return Logged(stream.progress.last_transaction)
        if snapshot is None:
            assert batch
            _create_table(stream, batch)
            raise CommitConflict("The table had to be created.")
        if not stream.position.table_id:
            stream = state.streams.pin_table(stream, snapshot.position())
        if (stream.position.table_id, stream.progress.open_batch) != (snapshot.id, name):
            raise CommitConflict("Another committer has moved on.")
        reason = _KEPT_DYING if give_up else _prepare(stream, snapshot, batch)
        transaction = Transaction(stream.app_id, (aborted if reason else added)(number))
        snapshot.commit(Commit([transaction], batch.parts if batch and not reason else []))
        return Logged(transaction.version, snapshot.version_of(transaction), reason)

    return retry_conflicts(attempt)


def _create_table(stream: Stream, batch: Settled) -> None:
    """If the batch was read for a table that has been dropped, its files may lack the partition columns."""
    terms = [*batch.layout.terms, *filter(None, map(Term.of, batch.manifest.columns))]
    sources = {term.source.lower() for term in terms}
    planned = [field for field in batch.manifest.columns if field.name.lower() in sources]
    table_of(stream.spec).create(merge(batch.columns, planned), batch.layout.partition_by, batch.layout)


def _prepare(stream: Stream, snapshot: Snapshot, batch: Settled | None) -> str:
    """Why the batch must be aborted, if it must. Raises CommitConflict after adding the columns it needs."""
    if batch is None:
        return "Its manifest was deleted."
    if column_memory.drops_changed(stream, batch.manifest.memory, batch.manifest.options):
        return "dropColumns changed while it was being read."  # Its rows would bring the column back.
    if not snapshot.layout.places_files_like(batch.layout):
        return "The table's partitioning or location changed while it was being read."
    try:
        missing = lacking(snapshot, batch.columns, batch.layout)
    except ColumnConflict as error:
        return f"The table's column {error} changed while it was being read."
    if missing:
        snapshot.add_columns(missing, batch.layout)
        raise CommitConflict("Columns had to be added.")
    if lost := first_missing(snapshot, batch.parts):
        # Only its name, since its folder can be a row's value.
        return f"Its data file {lost.path.rpartition('/')[2]} was deleted before the commit."
    return ""


def _close(
    state: State,
    stream: Stream,
    lease: Lease,
    batch: Settled | None,
    logged: Logged,
    *,
    is_aborted: bool,
    give_up: bool,
) -> Tally:
    """An aborted batch's uploads have not left the queue, so the next batch takes them."""
    number, max_files, tally = stream.progress.batch, stream.progress.max_files, Tally()
    new_columns: list[str] = []
    if batch and not is_aborted:
        tally = record_outcomes(state, number, lease.epoch, batch.manifest, batch.results)
        known = {field.name for field in batch.manifest.columns}
        new_columns = _shortened(field.name for field in batch.columns if field.name not in known)
        if change := _schema_change(number, batch):
            Signals(state.scope).note_schema_change(change)
        if tally.misfit_rows:
            Signals(state.scope).note_misfits(number)
        max_files = _next_limit(max_files, batch)
    elif batch and give_up:
        max_files = max(len(batch.manifest.entries) // 2, 1)
        if len(batch.manifest.entries) == 1:  # It cannot be split, so this counts against its file.
            died = SliceResult(failure=Failure.DIED, error="its commit kept failing")
            tally = record_outcomes(state, number, lease.epoch, batch.manifest, [died])
    record = Batch(
        number,
        lease.epoch,
        time.time(),
        aborted=is_aborted,
        abort_reason=logged.reason or None,
        table_version=logged.version,
        files=tally.files_ingested,
        bytes=tally.bytes,
        rows=tally.rows,
        rescued_rows=tally.rescued_rows,
        quarantined=tally.files_quarantined,
        new_columns=new_columns or None,
    )
    state.batches.create(record)
    if state.streams.close_batch(stream, lease, logged.transaction, record, max_files):
        state.runs.add_counts(
            lease.run_id,
            batches=int(not is_aborted),
            files_ingested=tally.files_ingested,
            files_skipped=tally.files_skipped,
            files_delayed=tally.files_delayed,
            rows=tally.rows,
        )
    return tally


def _schema_change(number: int, batch: Settled) -> SchemaChange | None:
    """A table's first columns are no change. A new field of a column that it had counts by its path."""
    before, now = batch.manifest.columns, batch.columns
    if not before or merge(before, now) == before:
        return None
    names, known = {field.name for field in before}, {path for path, _ in paths.leaves(before)}
    leaves = ((path, field.name) for path, field in paths.leaves(now))
    new = (path if name in names else name for path, name in leaves if name not in names or path not in known)
    lacking = {name for result in batch.results for name in result.missing_columns}
    missing = (field.name for field in before if field.name in lacking)
    planned = page_time(batch.manifest.requeue_as) / 1e9
    return SchemaChange(number, planned, _shortened(dict.fromkeys(new)), _shortened(missing))


def _shortened(names: Iterable[str]) -> list[str]:
    return [name[:100] for name in islice(names, 200)]


def _next_limit(limit: int | None, batch: Settled) -> int | None:
    """The most files that the next batch may have, now that this one is in the table.

    Reading files that are then put off is wasted, so a limit rises slowly, and goes with the backlog.
    """
    files = len(batch.manifest.entries)
    put_off = sum(
        len(entries) if result.failure == Failure.PUT_OFF else sum(each.put_off for each in result.outcomes)
        for entries, result in zip(batch.manifest.slices, batch.results, strict=True)
    )
    if put_off:
        return max(files - put_off, 1)
    return limit + limit // 8 + 1 if limit and 2 * files > limit else None

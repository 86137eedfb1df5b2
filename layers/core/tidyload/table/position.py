"""Whether the table is still the one that the state describes, and what others have done to it.

Each batch leaves a transaction in the table: twice its number if it was added, one more if it was aborted.
"""

import time
from collections.abc import Callable
from dataclasses import replace
from itertools import islice

from tidyload.errors import Halted, TidyloadError
from tidyload.state import State
from tidyload.state.records import Stream, TablePosition
from tidyload.table import table_of
from tidyload.table.conflicts import retry_conflicts
from tidyload.table.protocol import Commit, Snapshot, Transaction
from tidyload.text import command

COMMITS_AT_ONCE = 500


class TableChanged(Halted):
    """The table is not the one that the state describes. `reason` says how."""

    def __init__(self, reason: str, advice: str) -> None:
        super().__init__(f"{reason} Loading and cleaning are halted. {advice}")
        self.reason = reason


def added(batch: int) -> int:
    return 2 * batch


def aborted(batch: int) -> int:
    return 2 * batch + 1


def next_transaction(stream: Stream, snapshot: Snapshot) -> Transaction:
    """For a commit that changes loaded rows. Its id also tells `look` that the commit is no harm."""
    transaction_id = f"tidyload:reload:{stream.name}:{stream.uid}"
    return Transaction(transaction_id, (snapshot.transaction_version(transaction_id) or 0) + 1)


def repair_advice(stream: Stream) -> str:
    return f"Run `{command('repair', stream.name)}`, which rebuilds the state from the ledger."


def check(stream: Stream, snapshot: Snapshot | None) -> None:
    """Raise TableChanged unless the snapshot, taken after `stream` was read, agrees with it."""
    progress = stream.progress
    logged = snapshot.transaction_version(stream.app_id) if snapshot else None
    in_flight = (added(progress.batch), aborted(progress.batch)) if progress.open_batch else ()
    agrees = logged in (progress.last_transaction, *in_flight)
    ends = (
        f"The table's log ends at batch {(logged or 0) // 2}, "
        f"but the state expects batch {(progress.last_transaction or 0) // 2}."
    )
    if not agrees and _is_ahead(stream, logged):
        raise TableChanged(ends, repair_advice(stream))
    if not stream.position.table_id:
        return
    resume = (
        "Put the table back, or go on with it as it is, "
        f"and then run `{command('clean', stream.name, '--resume')}`."
    )
    if snapshot is None:
        raise TableChanged("The table was dropped.", resume)
    if snapshot.id != stream.position.table_id:
        raise TableChanged("The table was replaced by another.", resume)
    if not agrees:
        raise TableChanged(ends, resume)


def open_checked(state: State, stream: Stream, *, record: bool = True) -> tuple[Stream, Snapshot | None]:
    """The table, and the stream as it agrees with it. Otherwise halts and, with `record`, pauses cleaning."""
    while True:
        snapshot = table_of(stream.spec).snapshot()
        try:
            check(stream, snapshot)
        except TableChanged as change:
            # A late step sees a table that has moved on. Only state that is current can disagree with it.
            before, stream = stream, state.stream()
            if (before.progress, before.position.table_id) != (stream.progress, stream.position.table_id):
                continue
            if record:
                state.streams.advance_position(stream, replace(stream.position, pause_reason=change.reason))
            raise
        return stream, snapshot


def open_writable(state: State, stream: Stream, *, record: bool = True) -> tuple[Stream, Snapshot | None]:
    stream, snapshot = open_checked(state, stream, record=record)
    if snapshot and (demand := snapshot.why_unwritable()):
        cure = snapshot.cure or "Undo that, or use a new table."
        raise Halted(f"The table {demand}, which tidyload cannot honour. {cure}")
    return stream, snapshot


def look(stream: Stream, commits: int | None = None) -> Stream:
    """The stream as it would be once the table's new commits are recorded. Writes nothing."""
    position = stream.position
    if position.table_id is None or position.pause_reason:
        return stream
    for later, change in islice(table_of(stream.spec).changes_since(position), commits):
        if change and (change.is_other_table or stream.spec.require_rows):
            return replace(stream, position=replace(position, pause_reason=change.description))
        rollback = change.description if change and change.is_rollback else None
        position = replace(later, rollback=position.rollback or rollback)
    return replace(stream, position=position)


def watch(state: State, stream: Stream) -> Stream:
    """Record the table's new commits, and pause cleaning on one that took rows away."""
    while (seen := look(stream, COMMITS_AT_ONCE).position) != stream.position:
        caught_up = (seen.log_version or 0) - (stream.position.log_version or 0) < COMMITS_AT_ONCE
        stream = state.streams.advance_position(stream, seen)
        if caught_up and stream.position == seen:
            break
    return stream


def accept(state: State, record_losses: Callable[[Stream, Snapshot | None], None]) -> None:
    """On a person's word, take the table as it now is, and let loading and cleaning go on."""
    now: TablePosition | None = None
    while True:
        stream = state.stream()
        snapshot, progress = table_of(stream.spec).snapshot(), stream.progress
        logged = snapshot.transaction_version(stream.app_id) if snapshot else None
        in_open_batch = progress.open_batch and logged in (added(progress.batch), aborted(progress.batch))
        if not in_open_batch and _is_ahead(stream, logged) and state.stream().progress == progress:
            raise TidyloadError(
                f"The table holds batch {(logged or 0) // 2}, which the state does not know, "
                "so going on would "
                f"load files twice. {repair_advice(stream)}"
            )
        # Counting takes long, and loading goes on. Harm that is done after the count pauses cleaning again.
        if now is None or now.table_id != (snapshot.id if snapshot else None):
            record_losses(stream, snapshot)
            now = snapshot.position() if snapshot else TablePosition()
        last = progress.last_transaction if in_open_batch else logged
        is_same = now.table_id == stream.position.table_id
        now = replace(now, replaced_at=stream.position.replaced_at if is_same else time.time_ns() // 1000)
        if state.streams.accept_table(stream, now, last):
            return


def fence(stream: Stream, batch: int) -> int | None:
    """Abort the batch unless the table has it, or a later one, so that no late commit can add it.

    Returns the table's transaction afterwards, or None if there is no table.
    """

    def attempt() -> int | None:
        if (snapshot := table_of(stream.spec).snapshot()) is None:
            return None
        if (logged := snapshot.transaction_version(stream.app_id) or 0) >= added(batch):
            return logged
        snapshot.commit(Commit([Transaction(stream.app_id, aborted(batch))], may_checkpoint=False))
        return aborted(batch)

    return retry_conflicts(attempt)


def _is_ahead(stream: Stream, logged: int | None) -> bool:
    """Whether the table has a batch whose files the state may not have marked."""
    return logged is not None and logged > (stream.progress.last_transaction or 0)

"""The commit function's step for the derived tables. No fault in it fails a run, or stops another table."""

import os
import time
from collections.abc import Callable

from tidyload import aws
from tidyload.config.derived import REJECTED
from tidyload.deriving.definition import Definition, definitions
from tidyload.errors import Upgrading
from tidyload.state import State
from tidyload.state.derived import DerivedRecord, DerivedUpdates
from tidyload.table import catalog
from tidyload.table.catalog import optimizers
from tidyload.workflow import signals
from tidyload.workflow.handling import Event, count, invoke_later, logger, tolerated

RUN_SECONDS = 120  # After this long a run stops waiting, and the update goes on in an invocation of its own.
RESERVE_SECONDS = 300  # No step of an update begins with less time left.
# After this many updates in a row have died, runs skip the table, and maintenance retries.
MAX_UNFINISHED = 3
REST_SECONDS = 6 * 3600
VACUUM_BATCHES = 10  # Maintenance comes too seldom for a table that every run rewrites.


def request(state: State, *, maintain: bool = False) -> None:
    """Update each table in an invocation of its own, so that it takes no time from the caller."""
    for name in definitions(state.stream()):
        _update_later(state, name, maintain=maintain)


def step(state: State, event: Event, seconds_left: Callable[[], float]) -> Event:
    """A run's event names no table, and stands for all. Returns what became of each."""
    in_run, began = "maintain" not in event, time.monotonic()

    def should_stop() -> bool:
        return seconds_left() < RESERVE_SECONDS or (in_run and time.monotonic() > began + RUN_SECONDS)

    try:
        tables = definitions(state.stream())
    except Upgrading:
        return {}
    names = [name for name in tables if event.get("derived", name) == name]
    records = {name: DerivedUpdates(state.scope, name).get() for name in names}
    results: Event = {}
    # An update that dies takes the invocation with it, so those that have died before go last.
    for name in sorted(names, key=lambda name: records[name].unfinished):
        if records[name].is_in_background and not event.get("handed_over"):
            results[name] = {"in_background": True}
        elif in_run and _is_resting(records[name]):
            count(CurrentTableFailures=1)
            results[name] = {"resting": True}
        elif results and should_stop():
            results[name] = _hand_over(state, name)
        else:
            results[name] = _update(state, tables[name], records[name], event, should_stop, seconds_left)
    for name in dict.fromkeys(name.removesuffix(REJECTED) for name in names):
        with tolerated("an event about a derived table could not be sent", SignalFailures=1):
            _announce(state, tables, name)
    return results


def _is_resting(record: DerivedRecord) -> bool:
    return record.unfinished >= MAX_UNFINISHED and time.time() < (record.tried_time or 0) + REST_SECONDS


def _update(
    state: State,
    table: Definition,
    before: DerivedRecord,
    event: Event,
    should_stop: Callable[[], bool],
    seconds_left: Callable[[], float],
) -> Event:
    # These load DuckDB, which a function that only commits does not need.
    from tidyload.deriving import maintenance, update
    from tidyload.deriving.following import RowError
    from tidyload.deriving.full_loads import Postponed
    from tidyload.deriving.stored import StoredTable

    def log(keys: list[str]) -> None:
        logger.info("removing data files that a derived table no longer names", keys=keys)

    result: Event = {}
    try:
        done = update.update(state, table.name, should_stop=should_stop)
        if done is None:
            return {}
        if not done.is_finished:
            return _hand_over(state, table.name)
        if event.get("handed_over") and state.stream().progress.closed_batch > done.mark.batch:
            _update_later(state, table.name)  # Those batches' runs skipped the table.
        result = {"batch": done.mark.batch, "rebuilt": done.rebuilt, "rows_written": done.rows_written}
        result["files_replaced"] = done.files_replaced
        with tolerated("a derived table could not be registered in Glue", CatalogFailures=1):
            catalog.register(table.as_stream)
            if (role := os.environ.get("OPTIMIZER_ROLE")) and (done.rebuilt or "maintain" in event):
                optimizers.apply(table.as_stream, role, table.stream.own_folder)
    except (Upgrading, Postponed):
        return {}
    except Exception as error:
        if isinstance(error, RowError):  # Its message can quote a row's values.
            logger.error("a derived table could not be updated", derived=table.name, error=error.summary)
        else:
            logger.exception("a derived table could not be updated", derived=table.name)
        count(CurrentTableFailures=1)
        result = {"failed": True}

    is_due = result.get("batch", 0) // VACUUM_BATCHES > before.batch // VACUUM_BATCHES
    if table.stream.spec.maintenance and (event.get("maintain") or is_due):
        with tolerated("a derived table could not be maintained", CurrentTableFailures=1):
            stored = StoredTable(table)  # Opening it also refuses a table that is someone else's.
            result["orphans_removed"] = maintenance.vacuum(stored, log)
            if event.get("maintain"):
                maintenance.tidy(stored, seconds_left() - 60)
    return result


def _announce(state: State, tables: dict[str, Definition], name: str) -> None:
    """Made from the state, so the next step sends what a dead one did not."""
    both = [tables[each] for each in (name, name + REJECTED) if each in tables]
    records = [DerivedUpdates(state.scope, each.name).get().about(each.digest) for each in both]
    batch, rejects = min(record.batch for record in records), records[-1].rows
    if batch and (batch, rejects) != (records[0].announced_batch, records[0].announced_rejects):
        new = max(rejects - records[0].announced_rejects, 0)
        count(RejectedRows=new)
        detail = {"name": name, "batch_id": batch, "rejected_rows": new}
        signals.put(tables[name].stream, [("Derived Table Updated", detail)])
        DerivedUpdates(state.scope, name).mark_announced(batch, rejects)


def _hand_over(state: State, name: str) -> Event:
    DerivedUpdates(state.scope, name).mark_handed_over()
    _update_later(state, name, handed_over=True)
    return {"in_background": True}


def _update_later(state: State, name: str, *, maintain: bool = False, **more: bool) -> None:
    try:
        event = {"table": state.table_name, "derived": name, "maintain": maintain, **more}
        invoke_later(state, "commit", "current", **event)
    except aws.SERVICE_ERRORS:
        logger.exception("an update of a derived table could not be started")

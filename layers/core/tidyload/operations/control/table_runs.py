"""Runs the tables of a stream that has many. They take turns, as they do when files arrive."""

import time
from dataclasses import dataclass, field, replace

from tidyload import aws
from tidyload.cleaning.candidates import any_due
from tidyload.operations import Report, selection
from tidyload.operations.control import derived, runs
from tidyload.operations.control.runs import RunResult
from tidyload.operations.selection import Part, Results
from tidyload.state import State, state_of
from tidyload.state.lease import is_running
from tidyload.state.records import Stream
from tidyload.text import count
from tidyload.workflow import schedule

STALL_SECONDS = 30
_WORST_FIRST = ("FAILED", "TIMED_OUT", "ABORTED", "RUNNING", "SUCCEEDED")


@dataclass(frozen=True)
class TableRuns(RunResult):
    """The sum of the runs, with the id and status of the one that went worst. An idle table has no run."""

    tables: dict[str, RunResult] = field(default_factory=dict)


def run(state: State, report: Report, *, clean: bool = False, wait: bool = True) -> TableRuns:
    tables = selection.select(state)
    wanted = [table.state for table in aws.parallel_filter(lambda table: _needs_run(table, clean), tables)]

    def ask(table: State) -> int:
        epoch = table.streams.request_run(clean=clean).lease.epoch
        state.agenda.ask_for_run(table.table_name, time.time())
        return epoch

    epochs = dict(zip((each.name for each in wanted), aws.parallel_map(ask, wanted), strict=True))
    started = schedule.start_waiting(state)
    if not wait:  # A table that waits for its turn has no run's id yet.
        return _summed({each.table_name: RunResult(started.get(each.name, ""), "RUNNING") for each in wanted})
    return _summed(_await_all(state, epochs, report, clean))


def _needs_run(table: Part, clean: bool) -> bool:
    state, stream = table.state, table.stream
    last = state.runs.find(stream.lease.last_run) if stream.lease.last_run else None
    return bool(
        schedule.has_work(state, stream)
        or (last and (last.status != "SUCCEEDED" or last.clean_error))
        or (clean and any_due(state, stream, stream.lease.epoch + 1, retry_all=True))
        or any(
            each.batches_behind or each.error or not each.updated_time
            for each in (derived.statuses(state, stream).values() if stream.progress.rows else ())
        )
    )


def _await_all(state: State, epochs: dict[str, int], report: Report, clean: bool) -> dict[str, RunResult]:
    """`epochs` has each table's lease epoch when its run was asked for."""
    begun: dict[str, Stream] = {}
    ended: dict[str, RunResult] = {}
    progress_time = time.monotonic()
    for _ in runs.polls():
        tables = state.streams.tables()
        left = epochs.keys() - begun.keys() - ended.keys()
        new = [each for each in tables if each.name in left and each.lease.epoch > epochs[each.name]]
        begun |= {each.name: each for each in new}
        if not (left := left - begun.keys()):
            break
        report(f"Running: {count(len(left), 'table')} of {len(epochs):,} yet to begin")
        is_quiet = not new and time.monotonic() > progress_time + STALL_SECONDS
        if is_quiet and not any(is_running(each.lease.holder) for each in tables):
            # Runs died with their slots, or fail before they begin. One that we start ourselves tells why.
            for holder in state.slots.holders():
                state.slots.free(holder)
            state.agenda.clear_run(state_of(name := min(left)).table_name)
            ended[name] = runs.run(state_of(name), report, clean=clean)
            is_quiet = ended[name].status == "SUCCEEDED"
        if new or is_quiet:
            progress_time = time.monotonic()
    for name, stream in begun.items():
        ended[name] = runs.wait(state_of(name), stream, stream.lease.last_run or "", report)
    return {state_of(name).table_name: ended[name] for name in sorted(ended)}


def _summed(results: dict[str, RunResult]) -> TableRuns:
    if not results:
        return TableRuns("", "SUCCEEDED")
    worst = min(results.values(), key=lambda each: _WORST_FIRST.index(each.status))
    total = replace(Results(results).combined(), run_id=worst.run_id, status=worst.status)
    return TableRuns(**vars(total), tables=results)

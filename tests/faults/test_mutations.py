"""The harness can fail. Each schedule passes as it is, and is caught with one guard taken out."""

from contextlib import closing, contextmanager
from unittest.mock import patch

import pytest

from tests.faults.contents import Content
from tests.faults.ending import recover_and_check
from tests.faults.oracle import Broken
from tests.faults.simulation import Simulation
from tests.support import emulator
from tidyload.state import state_of, streams
from tidyload.state.items import StreamItem
from tidyload.state.lease import Lease
from tidyload.table.delta.snapshot import DeltaSnapshot


def at(operation, part=""):
    return lambda name, params: name == operation and part in params.get("Key", "")


def overwritten_as_it_is_cleaned(sim):
    sim.deliver(sim.upload(Content("a.csv", 0))).move()
    sim.run()
    sim.run()
    execution = sim.start(clean=True)
    execution.loader.move()
    execution.cleaner.move(until=at("DeleteObjects"))
    sim.upload(Content("a.csv", 1))


def stopped_after_its_commit_and_compacted(sim):
    """The log folds a second add of one path into the first, so rows double only once they have moved."""
    sim.deliver(sim.upload(Content("a.csv", 0))).move()
    sim.run()
    sim.deliver(sim.upload(Content("c.csv", 0))).move()
    execution = sim.start()
    execution.loader.move(until=at("BatchExecuteStatement"))
    execution.stop()
    execution.loader.dead = True
    sim.rival("compact")


def redriven_beside_its_successor(sim):
    sim.deliver(sim.upload(Content("a.csv", 0))).move()
    first = sim.start()
    first.loader.move(until=at("PutObject", "slice-0"))
    first.stop(redrive=True)
    sim.start().loader.move(until=at("GetObject", "slice-0"))
    first.loader.move()


def an_ingest_outlives_its_batchs_commit(sim):
    """The first ingest reads both files, and stalls. The second finds one deleted, and that is committed."""
    sim.deliver(sim.upload(Content("a.csv", 0))).move()
    sim.deliver(sim.upload(Content("c.csv", 0))).move()
    first = sim.start()
    first.loader.move(until=at("PutObject", "slice-0"))
    first.stop()
    sim.remove("c.csv")
    second = sim.start()
    second.loader.move(until=at("BatchExecuteStatement"))
    second.stop()
    second.loader.dead = True
    first.loader.move()
    sim.upload(Content("c.csv", 0))


def without_the_etag_condition():
    def strip(operation, params, send):
        for each in params["Delete"]["Objects"] if operation == "DeleteObjects" else []:
            each.pop("ETag", None)
        return send()

    return emulator.hook(strip)


@contextmanager
def without_the_transaction_check():
    """Each attempt to commit finds the log as the state last left it."""
    real, fresh = DeltaSnapshot.transaction_version, {}

    def note(operation, params, send):
        if operation in ("StartExecution", "DeltaCommit"):
            fresh["attempt"] = operation == "StartExecution"
        return send()

    def blind(self, app_id):
        return (
            state_of("orders").stream().progress.last_transaction if fresh["attempt"] else real(self, app_id)
        )

    with emulator.hook(note), patch.object(DeltaSnapshot, "transaction_version", blind):
        yield


@contextmanager
def without_the_lease_epoch():
    with (
        patch.object(Lease, "holds", lambda self, stream: True),
        patch.object(streams, "_held_by", lambda lease: StreamItem.pk.exists()),
    ):
        yield


def without_the_write_once_result():
    def strip(operation, params, send):
        if operation == "PutObject" and "/slice-" in params["Key"]:
            del params["IfNoneMatch"]
        return send()

    return emulator.hook(strip)


CASES = [
    (overwritten_as_it_is_cleaned, without_the_etag_condition, "was removed, and is not in the table"),
    (stopped_after_its_commit_and_compacted, without_the_transaction_check, "rows are doubled"),
    (redriven_beside_its_successor, without_the_lease_epoch, "a run that had been replaced"),
    (an_ingest_outlives_its_batchs_commit, without_the_write_once_result, "was never loaded"),
]


def play(schedule):
    with closing(Simulation()) as simulation:
        schedule(simulation)
        recover_and_check(simulation)
        return simulation.oracle


@pytest.mark.parametrize(("schedule", "mutation", "message"), CASES, ids=[case[1].__name__ for case in CASES])
def test_the_oracle_catches_a_missing_guard(moto, schedule, mutation, message):
    assert play(schedule).removed
    with mutation(), pytest.raises(Broken, match=message):
        play(schedule)

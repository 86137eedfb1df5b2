"""Random schedules of uploads, events, runs and faults. The oracle watches every write."""

from collections import Counter

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)

from tests.faults.actors import FAULTS, FOREVER, is_write
from tests.faults.oracle import Content
from tests.faults.simulation import MODES, Simulation

PATHS = ["a.csv", "dir/b c+.json", "c.csv", "bad.csv"]
contents = st.builds(Content, st.sampled_from(PATHS), st.integers(0, 2))
picks = st.integers(0, 50)
tally = Counter()


def pick(items, number):
    return items[-1 - number % len(items)]


def for_writes(count):
    """Pause an actor before its write after next `count`: the requests between writes change nothing."""
    left = [count]

    def until(operation, params):
        left[0] -= is_write(operation)
        return left[0] < 0

    return until


class Schedules(RuleBasedStateMachine):
    simulation = None

    @initialize(
        mode=st.sampled_from(["MOVE", "DELETE"]),
        batch=st.sampled_from(["1", "100"]),
        first=st.lists(contents, min_size=2, max_size=4, unique=True),
        due=st.booleans(),
    )
    def deploy(self, mode, batch, first, due):
        """Half the schedules begin with files that are due, so that cleaning meets faults often."""
        sim = self.simulation = Simulation(mode, maxFilesPerTrigger=batch)
        for content in first:
            sim.deliver(sim.upload(content)).move()
        if due:
            sim.run()
            sim.run()
            sim.pass_time(9)
        sim.start(clean=due)

    @rule(content=contents, in_parts=st.booleans(), event=st.sampled_from(["now", "now", "later", "lost"]))
    def upload(self, content, in_parts, event):
        sent = self.simulation.upload(content, in_parts=in_parts)
        if event == "now":
            self.simulation.deliver(sent, keep=in_parts).move()
        elif event == "lost":
            self.simulation.lose(sent)

    @rule(path=st.sampled_from(PATHS))
    def delete(self, path):
        self.simulation.remove(path)

    @precondition(lambda self: self.simulation.events)
    @rule(which=picks, again=st.booleans(), requests=st.sampled_from([1, 2, 3, FOREVER]))
    def deliver_event(self, which, again, requests):
        self.simulation.deliver(pick(self.simulation.events, which), keep=again).move(requests)

    @rule(requests=st.sampled_from([2, 3, FOREVER]))
    def list_source(self, requests):
        self.simulation.list_source().move(requests)

    @rule(content=contents, clean=st.booleans(), writes=st.integers(0, 16))
    def start_run(self, content, clean, writes):
        self.upload(content, in_parts=False, event="now")
        self.simulation.start(clean=clean).loader.move(until=for_writes(writes))

    @precondition(lambda self: self.simulation.live())
    @rule(which=picks, writes=st.integers(0, 8), reads=st.integers(0, 3))
    def move_a_step(self, which, writes, reads):
        pick(self.simulation.live(), which).move(until=for_writes(writes)).move(reads)

    @precondition(lambda self: self.simulation.live())
    @rule(writes=st.integers(1, 5), content=contents)
    def move_every_step_then_overwrite(self, writes, content):
        for actor in list(self.simulation.live()):
            actor.move(until=for_writes(writes))
        self.upload(content, in_parts=False, event="now")

    @precondition(lambda self: self.simulation.live())
    @rule(
        which=picks,
        writes=st.integers(0, 8),
        fault=st.sampled_from(FAULTS),
        times=st.sampled_from([1, 1, 2, 6]),
    )
    def fault(self, which, writes, fault, times):
        actor = pick(self.simulation.live(), which).move(until=for_writes(writes))
        left = [times]

        def fault_for(operation, params):
            # deltalake's own retry is a conditional put of the same version, not a second commit.
            if left[0] and not (fault == "twice" and operation.startswith("Delta")):
                left[0] -= 1
                tally["faults"] += 1
                return fault

        self.simulation.fault_for = fault_for
        actor.move(times)
        self.simulation.fault_for = lambda operation, params: None

    @rule(
        content=contents,
        redrive=st.booleans(),
        clean=st.booleans(),
        writes=st.sampled_from([3, 6, 10, FOREVER]),
    )
    def stop_and_start_another(self, content, redrive, clean, writes):
        for execution in self.simulation.executions:
            if not execution.stopped:
                tally["stops"] += 1
                execution.stop(redrive=redrive)
        self.start_run(content, clean, writes)

    @precondition(lambda self: self.simulation.calls)
    @rule(which=picks, writes=st.sampled_from([0, 1, 2, FOREVER]))
    def late_step(self, which, writes):
        tally["late steps"] += 1
        self.simulation.repeat(pick(self.simulation.calls, which)).move(until=for_writes(writes))

    @rule(how=st.sampled_from([None, "old", "empty"]))
    def index_lags(self, how):
        self.simulation.stale_index = how

    @rule(mode=st.sampled_from(list(MODES)))
    def change_settings(self, mode):
        self.simulation.set_mode(mode)

    @rule()
    def compact(self):
        self.simulation.compact()

    @rule(path=st.sampled_from(PATHS), writes=st.sampled_from([1, FOREVER]))
    def reload(self, path, writes):
        tally["reloads"] += 1
        self.simulation.reload(path).move(until=for_writes(writes))

    @rule(days=st.sampled_from([1, 9]))
    def time_passes(self, days):
        self.simulation.pass_time(days)

    def teardown(self):
        if self.simulation:
            try:
                self.simulation.recover_and_check()
                oracle = self.simulation.oracle
                tally.update(
                    {"schedules": 1, "files loaded": len(oracle.loaded), "removals": len(oracle.removed)}
                )
            finally:
                self.simulation.close()


def explore(schedules, number, steps=20):
    """Run at least that many schedules from the seed `number`. A failure prints its steps."""
    limits = settings(
        max_examples=schedules,
        stateful_step_count=steps,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    tally.clear()
    run_state_machine_as_test(seed(number)(lambda: Schedules()), settings=limits)
    return Counter(tally)

"""Many tables share the stack's functions, and periodic work visits only those that need it."""

import time

import pytest

from tests.support.world import DELETE, World
from tidyload.loading import plan
from tidyload.state import slots


@pytest.fixture
def shop(moto, monkeypatch):
    moto.reset("delta")
    monkeypatch.setitem(slots.LIMITS, slots.Slot.RUN, 2)
    options = {"pathPattern": "{table}/*", "trigger": "events", "minRunInterval": "0 seconds"}
    return World("shop", "in/", "shop/{table}/", options)


def running(shop):
    """The runs that the stream has started, by table."""
    return {run.request["table"]: run for run in shop.started()}


def settle(shop):
    while runs := running(shop):
        assert len(runs) <= 2
        next(iter(runs.values())).complete()


def test_a_burst_keeps_to_the_slots_and_every_table_gets_its_turn(shop):
    for name in "abcde":
        shop.upload(f"{name}/1.csv")
    assert set(running(shop)) == {"a", "b"}
    settle(shop)
    assert [shop.of_table(name).column() for name in "abcde"] == [["1"]] * 5


def test_a_table_that_is_far_behind_lets_the_others_go_first(shop):
    shop.configure(maxFilesPerTrigger="1")
    for path in ("a/1.csv", "a/2.csv", "b/1.csv", "c/1.csv"):
        shop.upload(path)
    assert running(shop)["a"].complete().load["next"] == "paced"
    assert set(running(shop)) == {"b", "c"}
    settle(shop)
    assert shop.of_table("a").column() == ["1", "1"]


def test_only_a_few_tables_read_many_slices_at_once(shop, monkeypatch):
    monkeypatch.setitem(slots.LIMITS, slots.Slot.WIDE, 1)
    monkeypatch.setattr(plan, "SLICE_BYTES", plan.FILE_WEIGHT)
    for path in (f"{name}/{number}.csv" for name in "ab" for number in range(3)):
        shop.upload(path)
    runs = running(shop)
    assert [len(runs[name].begin().load["slices"]) for name in "ab"] == [3, 1]


def test_the_schedule_frees_the_slots_of_dead_runs(shop):
    for name in "abc":
        shop.upload(f"{name}/1.csv")
    for run in running(shop).values():
        run.begin().stop()
    shop.call("discover", {"action": "schedule"})
    settle(shop)
    assert [shop.of_table(name).column() for name in "abc"] == [["1"]] * 3


def test_idle_tables_cost_the_periodic_work_no_request(shop, moto):
    def tick():
        with moto.recording() as requests:
            shop.call("discover", {"action": "schedule"})
            shop.call("discover", {"action": "watch"})
            shop.call("commit", {"action": "maintain"})
        return len(requests)

    shop.set_stream(relist_time=None)
    before = tick()
    for name in "abc":
        shop.upload(f"{name}/1.csv")
    for _ in range(2):
        settle(shop)
        assert tick() > before
    assert tick() == before


def test_an_idle_table_is_visited_when_its_files_come_due_and_less_often_maintained(shop):
    shop.configure(DELETE, {"cleanSource.whenIdle": "true"}).upload("a/1.csv")

    def day(days=1):
        shop.advance(f"{days} days")
        shop.call("discover", {"action": "schedule"})
        settle(shop)
        shop.call("discover", {"action": "watch"})
        return shop.call("commit", {"action": "maintain"})["tables"]

    settle(shop)
    assert ([day(), day()], shop.in_source()) == ([1, 1], ["a/1.csv"])
    day(30)
    assert shop.in_source() == []
    assert [day(33), day(), day(20)] == [1, 0, 1]


def test_a_settled_table_is_only_looked_at_until_another_engine_changes_it(shop, moto):
    def visit():
        shop.advance("20 days")
        with moto.recording() as requests:
            assert shop.call("commit", {"action": "maintain"}) == {"tables": 1}
        return any(
            name == "ListObjectsV2" and "_delta_log" not in params["Prefix"] for name, params in requests
        )

    shop.upload("a/1.csv")
    settle(shop)
    shop.of_table("a").run()
    # It is idle for 32 days at the second visit, and for twice as long at the fourth.
    assert [visit() for _ in range(5)] == [True, True, False, True, False]
    shop.of_table("a").delta().delete()
    assert (visit(), bool(shop.of_table("a").state.stream().position.pause_reason)) == (False, True)
    assert shop.state.agenda.find("a").needs_watching(time.time())

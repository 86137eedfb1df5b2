"""A listing skips the files that an earlier one found settled, and still finds every other."""

from datetime import timedelta

import pytest

from tests.support import emulator
from tests.support.world import BUCKET, DELETE, World
from tidyload import Client
from tidyload.discovery import listing, settled
from tidyload.state.items import client
from tidyload.state.listings import SettledRanges

A, B = "id\na\n", "id\nb\n"


@pytest.fixture(autouse=True)
def small_ranges(monkeypatch):
    monkeypatch.setattr(settled, "MEAN_RANGE", 4)
    monkeypatch.setattr(listing, "PAGE", 7)


def store(world, path, body=A, days=1):
    """An upload with an old date and no event."""
    emulator.store(world.source + path, body.encode())
    emulator.backdate(world.source + path, timedelta(days=days))


def daily(world):
    """How many files the scheduled listing looks up in the state, and how many it queues."""
    with emulator.recording() as requests:
        queued = world.call("discover", {"action": "list"})["pending"]
    keys = [
        key
        for name, p in requests
        if name == "BatchGetItem"
        for each in p["RequestItems"].values()
        for key in each["Keys"]
    ]
    return sum("v#" in key["sk"]["S"] for key in keys), queued


def settle(world, paths, days=1):
    for path in paths:
        store(world, path, days=days)
    world.backfill()
    world.run_tables() if world.spec.has_many_tables else world.run()
    assert [daily(world) for _ in range(2)] == [(len(paths), 0), (0, 0)]


def test_only_what_has_changed_is_looked_up_however_old_its_date(world):
    paths = [f"{n:02}.csv" for n in range(30)]
    settle(world, paths)
    store(world, "10a.csv", days=400)
    store(world, "20.csv", B)
    for path in paths[3:9]:
        world.remove(path)
    assert daily(world)[1] == 2
    world.run()
    assert world.column() == ["a"] * 31 + ["b"]
    daily(world)
    with emulator.recording() as requests:
        assert daily(world) == (0, 0)
    assert not {"PutItem", "BatchWriteItem"} & {name for name, _ in requests}
    ranges = SettledRanges(world.state.dynamodb_table).between("/", None, 0)
    assert sum(map(len, ranges.values())) == 25 * 8


def test_a_listing_in_many_invocations_misses_nothing(world):
    settle(world, [f"{n:02}.csv" for n in range(20)])
    for n in range(20):
        store(world, f"{n:02}a.csv")
    after, queued = "", 0
    while after is not None:
        listed = world.call("discover", {"action": "list", "driven": True, "after": after}, seconds=1)
        after, queued = listed["after"], queued + listed["pending"]
    assert queued == 20


def test_paths_too_long_for_a_sort_key_are_found(world):
    paths = [f"{'é' * 300}/{n}.csv" for n in range(12)]
    for path in paths[1:]:
        store(world, path)
    world.backfill()
    world.run()
    daily(world)
    store(world, paths[0])
    assert [daily(world)[1] for _ in range(2)] == [1, 0]


def test_quarantined_files_are_looked_up_each_time_and_all_after_a_deployment(world):
    settle(world, ["a.csv"])
    store(world, "b.dat", "\0")
    daily(world)
    world.run()
    assert [daily(world) for _ in range(2)] == [(1, 0)] * 2
    assert daily(world.configure(format="binaryFile")) == (2, 1)


def test_a_restored_state_remembers_no_more_than_its_files(world):
    settle(world, ["a.csv"])
    restore = world.back_up_state()
    store(world, "b.csv")
    daily(world)
    world.run()
    daily(world)
    restore()
    assert daily(world) == (1, 1)


def test_many_tables_share_it_and_a_repair_of_one_has_all_looked_up(moto):
    moto.reset()
    shop = World("shop", "in/", "shop/{table}/", {"pathPattern": "{day}/{table}.csv"})
    settle(shop, [f"{day}/{table}.csv" for day in range(4) for table in ("items", "orders")])
    Client("shop/items").repair()
    store(shop, "2/new.csv", days=400)
    assert daily(shop) == (9, 1)


def test_what_a_listing_found_before_a_table_was_repaired_is_not_remembered(moto, monkeypatch):
    moto.reset()
    shop = World("shop", "in/", "shop/{table}/", {"pathPattern": "{day}/{table}.csv"})
    store(shop, "1/items.csv")
    shop.backfill()
    shop.run_tables()
    record = listing._Recorder.record

    def overtaken_by_a_repair(recorder, uploads):
        found = record(recorder, uploads)
        Client("shop/items").repair()
        return found

    with monkeypatch.context() as patch:
        patch.setattr(listing._Recorder, "record", overtaken_by_a_repair)
        daily(shop)
    assert [daily(shop) for _ in range(2)] == [(1, 0), (0, 0)]


def test_a_file_is_not_remembered_while_another_upload_could_get_its_time(world):
    store(world, "a.csv", days=-1)
    world.backfill()
    world.run()
    assert [daily(world) for _ in range(2)] == [(1, 0)] * 2


def test_an_upload_that_returns_to_the_loaded_bytes_while_others_are_loading_is_found(world):
    settle(world, ["a.csv"], days=3)
    world.upload("a.csv", B)
    run = world.start().begin().ingest()
    store(world, "a.csv", A)
    daily(world)
    run.commit().plan().finish()
    assert daily(world)[1] == 1


def test_in_a_versioned_bucket_a_rollback_and_an_undelete_are_noticed(world, versioned):
    def delete_newest(kind):
        (newest,) = (
            each
            for each in world.s3.list_object_versions(Bucket=BUCKET, Prefix="in/")[kind]
            if each["IsLatest"]
        )
        world.s3.delete_object(Bucket=BUCKET, Key="in/a.csv", VersionId=newest["VersionId"])

    settle(world, ["a.csv"], days=40)
    world.load({"a.csv": B})
    delete_newest("Versions")
    assert daily(world)[1] == 1
    world.configure(DELETE).run()
    daily(world)
    world.clean_all()
    delete_newest("DeleteMarkers")
    assert daily(world)[1] == 1


def test_existing_files_are_spread_over_the_index_and_all_found(world):
    for n in range(20):
        store(world, f"{n}.csv")
    world.configure(includeExistingFiles="false").backfill()
    items = client().scan(TableName=world.state.dynamodb_table)["Items"]
    queues = {item["queue"]["S"] for item in items if "queue" in item}
    assert len(queues) == 4 and "SKIPPED_EXISTING" in queues  # the one that format 2 used for all
    assert len(list(Client("orders").files("SKIPPED_EXISTING"))) == 20
    assert [daily(world) for _ in range(2)] == [(20, 0), (0, 0)]

"""deltalake's handle of a table holds the list of all data files. So few things open one, and never two."""

import gc
import weakref
from contextlib import contextmanager
from unittest.mock import patch

import pytest
from deltalake import DeltaTable

from tidyload.table import compaction, table_of
from tidyload.table.delta import access
from tidyload.table.delta import snapshot as delta_snapshot
from tidyload.table.delta.snapshot import DeltaSnapshot
from tidyload.table.protocol import Commit, Transaction


@contextmanager
def handles_despite_a_conflict(world):
    """Yields, for each handle that is opened, the number of others that are alive then."""
    rivals, alive, others = [table_of(world.spec).snapshot()], weakref.WeakValueDictionary(), []
    commit = DeltaSnapshot.commit

    def counted(*arguments, **options):
        others.append(len(alive))
        table = alive[len(others)] = DeltaTable(*arguments, **options)
        return table

    def after_a_rival(snapshot, change):
        if rivals:
            commit(rivals.pop(), Commit([Transaction("rival", 1)]))
        commit(snapshot, change)

    gc.disable()  # Python seldom collects cycles.
    try:
        with (
            patch.object(access, "DeltaTable", counted),
            patch.object(DeltaSnapshot, "commit", after_a_rival),
        ):
            yield others
    finally:
        gc.enable()
    assert not rivals


@pytest.mark.parametrize("are_large", [False, True])
def test_alter_opens_none_on_a_table_with_many_files(world, cli, monkeypatch, are_large):
    monkeypatch.setattr(delta_snapshot, "MOST_FILES_IN_A_HANDLE", 0)
    monkeypatch.setattr(delta_snapshot, "SMALL_BYTES", 1 if are_large else 1 << 20)
    monkeypatch.setattr(delta_snapshot, "COPIED_BYTES", 1)
    world.load({"a.csv": "id,note\n1,x\n"})
    world.load({"b.csv": "id,note\nx,y\n"})
    with handles_despite_a_conflict(world) as handles:
        cli("alter", "--type", "id BIGINT", "--drop", "note", "--yes")
    assert (handles, world.file("b.csv")["rescued_rows"]) == ([], 1)
    assert world.query("SELECT sum(id) AS sum, count(*) AS rows FROM data") == [{"sum": 1, "rows": 2}]


def test_large_files_of_a_table_with_few_are_read_in_place(world, cli, moto, monkeypatch):
    def note(operation, params, send):
        requested.append(params.get("Key", ""))
        return send()

    monkeypatch.setattr(delta_snapshot, "SMALL_BYTES", 1)
    world.load({"a.csv": "id\n1\n"})
    (file,), requested = world.snapshot().files(), []
    with moto.hook(note):
        cli("alter", "--type", "id BIGINT", "--yes")
    assert world.column() == [1] and f"table/{file.path}" not in requested


def test_a_load_opens_none_between_checkpoints(world):
    world.load({"a.csv": "id\n1\n"})
    with handles_despite_a_conflict(world) as handles:
        world.load({"b.csv": "id\n2\n"})
    assert (handles, world.column()) == ([], ["1", "2"])


def test_maintenance_holds_one_at_a_time(world, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_SAVED_FILES", 1)
    monkeypatch.setattr(delta_snapshot, "SMALL_BYTES", 1)
    world.load({"a.csv": "id\n1\n"})
    world.load({"b.csv": "id\n2\n"})
    with handles_despite_a_conflict(world) as handles:
        assert world.call("commit", {"action": "maintain"})["compacted"]
    assert (set(handles), world.column()) == ({0}, ["1", "2"])

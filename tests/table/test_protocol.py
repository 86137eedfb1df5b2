"""What the pipeline relies on, for every format and catalog."""

import pytest

from tests.faults.actors import COMMITS, directing
from tests.support.reloading import reload
from tests.support.world import DELETE, TABLE_KINDS, World
from tidyload.errors import CommitConflict, TableError
from tidyload.schema.columns import Field
from tidyload.table import position, table_of
from tidyload.table.origin_rows import count_rows
from tidyload.table.protocol import Commit, Origin, Transaction

pytestmark = pytest.mark.parametrize("table_kind", TABLE_KINDS)


def load(world, path, body):
    world.upload(path, body)
    return world.run()


def counts(snapshot, **where):
    return {each.origin.uri.rpartition("/")[2]: each.rows for each in count_rows(snapshot, **where)}


def test_of_two_commits_of_one_transaction_on_one_snapshot_the_second_fails(world):
    load(world, "a.csv", "id\n1\n")
    first, second = world.snapshot(), world.snapshot()
    first.commit(Commit([Transaction("t", 1)]))
    with pytest.raises(CommitConflict):
        second.commit(Commit([Transaction("t", 1)]))
    assert (world.snapshot().transaction_version("t"), world.snapshot().transaction_version("u")) == (1, None)


def test_a_committer_that_is_overtaken_at_its_last_request_adds_nothing(world, moto):
    load(world, "a.csv", "id\n1\n")
    world.upload("b.csv", "id\n2\n")
    run, rivals = world.start().begin().ingest(), []

    def overtake(operation, params, send):
        if operation in COMMITS and not rivals:
            rivals.append(run)
            run.commit().plan()
            world.upload("c.csv", "id\n3\n")
            run.plan().load_all()
        return send()

    with directing(), moto.hook(overtake):
        run.commit()
    assert world.column() == ["1", "2", "3"]


def test_creating_a_table_that_exists_changes_nothing(world):
    load(world, "a.csv", "id\n1\n")
    before = world.snapshot()
    table_of(world.spec).create([Field("other", "long")], [], None)
    assert (world.snapshot().id, world.snapshot().columns) == (before.id, before.columns)


def test_a_late_committer_adds_nothing_after_our_snapshots_are_rewritten_and_expired(world, moto):
    load(world, "a.csv", "id\n1\n")
    world.upload("b.csv", "id\n2\n")
    run = world.start().begin().ingest()
    with (
        moto.failing("BatchExecuteStatement", "InternalServerError"),
        pytest.raises(Exception, match="Internal"),
    ):
        run.commit()  # The table has the batch, and the state does not know.
    world.engine.compact()
    world.engine.expire()
    run.commit().plan().finish()
    world.configure(DELETE).clean_all()
    assert (world.column(), world.in_source()) == (["1", "2"], [])


def test_rows_are_counted_by_origin_within_the_bounds_that_are_given(world):
    world.configure(schemaHints="id INT")
    load(world, "a.csv", "id\n1\nx\n")
    load(world, "sub/b.csv", "id\n3\n")
    snapshot, (a, b) = world.snapshot(), sorted(world.state.files.scan(), key=lambda file: file.key)
    assert counts(snapshot) == {"a.csv": 2, "b.csv": 1}
    assert counts(snapshot, prefix=f"{world.source}sub/") == {"b.csv": 1}
    assert counts(snapshot, uris=[f"{world.source}a.csv", f"{world.source}z.csv"]) == {"a.csv": 2}
    assert counts(snapshot, ingested=[(b.ingested_at - 1000, b.ingested_at + 1000)]) == {"b.csv": 1}
    (found,) = count_rows(snapshot, uris=[f"{world.source}a.csv"], rescued=True)
    origin = Origin(f"{world.source}a.csv", a.etag, a.source_modified)
    assert (found.origin, found.rescued_rows, found.ingested_at) == (origin, 1, a.ingested_at)


def test_rows_that_another_engine_deleted_are_not_counted_read_or_brought_back(world, cli):
    world.load({"a.csv": "id\n1\n2\n", "b.csv": "id\n3\n4\n"})
    world.engine.delete("id IN ('2', '3')")
    assert (counts(world.snapshot()), world.column()) == ({"a.csv": 1, "b.csv": 1}, ["1", "4"])
    assert [each["kind"] for each in cli.json("verify", expect=1)["differences"]] == ["rows_differ"] * 2
    reload(world.state, ["in/a.csv"])
    assert world.column() == ["1", "2", "4"]
    cli("alter", "--type", "id INT", "--yes")
    assert world.column() == [1, 2, 4]


def test_a_lost_data_file_is_an_error_until_it_is_forgotten(world, moto, cli):
    load(world, "a.csv", "id\n1\n")
    (lost,) = world.engine.data_files()
    load(world, "b.csv", "id\n2\n")
    moto.remove(lost)
    with pytest.raises(TableError):
        counts(world.snapshot())
    assert [each["path"] for each in cli.json("verify", expect=1)["differences"]] == [lost]
    cli("repair", "--yes")
    assert counts(world.snapshot()) == {"b.csv": 1}


HARMS = {
    "append": (lambda engine: engine.write(), None),
    "compact": (lambda engine: engine.compact(), None),
    "compact and expire": (lambda engine: (engine.compact(), engine.write(), engine.expire()), None),
    "delete a row": (lambda engine: engine.delete("id = '1'"), None),
    "merge": (lambda engine: engine.keep_only(["2"]), None),
    "truncate": (lambda engine: engine.delete(), "truncated"),
    "overwrite": (lambda engine: engine.write(mode="overwrite"), "overwrote|truncated"),
    "restore": (lambda engine: engine.restore(1), "restored"),
    "restore and append": (lambda engine: (engine.restore(1), engine.write()), "restored"),
    "drop": (lambda engine: engine.drop(), "dropped"),
    "drop and make again": (lambda engine: (engine.drop(), engine.write()), "dropped"),
}


@pytest.mark.parametrize("harm", HARMS)
def test_only_a_change_that_takes_whole_files_rows_away_pauses_cleaning(world, harm):
    act, words = HARMS[harm]
    load(world, "a.csv", "id\n1\n")
    load(world, "b.csv", "id\n2\n")  # No run has looked at this commit yet.
    act(world.engine)
    reason = position.look(world.state.stream()).position.pause_reason
    assert any(word in reason for word in words.split("|")) if words else reason is None


def test_two_streams_that_add_different_columns_at_once_each_keep_their_values(world):
    load(world, "a.csv", "id\n1\n")
    other = World("returns", "returns/")
    world.upload("b.csv", "id,price\n2,9\n")
    other.upload("c.csv", "id,reason\n3,late\n")
    for run in [each.start().begin().ingest() for each in (world, other)]:
        run.commit().plan().load_all().finish()
    rows = world.query("SELECT id, price, reason FROM data ORDER BY id")
    assert [tuple(row.values()) for row in rows] == [("1", None, None), ("2", "9", None), ("3", None, "late")]


def test_a_reload_passes_over_a_batch_that_lands_meanwhile(world, monkeypatch):
    world.load({"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    kind, commit, calls = type(world.snapshot()), type(world.snapshot()).commit, []

    def beside_a_load(snapshot, change):
        if change.remove:
            calls.append(list(change.add))
            if len(calls) == 1:
                load(world, "c.csv", "id\n3\n")
        commit(snapshot, change)

    monkeypatch.setattr(kind, "commit", beside_a_load)
    reload(world.state, ["in/a.csv"])
    assert (world.column(), calls) == (["1", "2", "3"], [calls[0]] * 2)  # It wrote nothing again.


@pytest.mark.parametrize("command", [["reload", "a.csv"], ["alter", "--type", "id BIGINT"]])
def test_a_rewrite_does_not_bring_back_a_row_that_is_deleted_meanwhile(world, cli, moto, command):
    world.load({"a.csv": "id\n1\n", "b.csv": "id\n2\n3\n"})
    uploads = []

    def is_rewritten_part(params):
        uploads.append(params["Key"].endswith(".parquet"))
        return sum(uploads) == (2 if command[0] == "reload" else 1)

    with moto.before("PutObject", lambda: world.engine.delete("id = '2'"), is_rewritten_part):
        cli(*command, "--yes")
    assert list(map(int, world.column())) == [1, 3]


def test_the_commands_work(world, cli, tmp_path):
    world.configure(DELETE, schemaHints="Qty INT", partitionBy="Shop")
    world.load({"a.csv": "Shop,Qty,Card\nx y,1,11\nz,3000000000,22\n"})
    cli("alter", "--type", "Qty BIGINT", "--drop", "Card", "--yes")
    world.options |= world.state.stream().spec.given
    world.lose_state().run()
    assert cli.json("repair", "--yes")["mismatched"] == []
    assert cli.json("query", "SELECT sum(Qty) AS n, count(DISTINCT Shop) AS shops FROM data") == [
        {"n": 3000000001, "shops": 2}
    ]
    assert "Card" not in cli("query", "DESCRIBE data").out
    assert "Loaded" in cli("explain", "a.csv").out
    assert cli.json("report", "--out", tmp_path / "report.html")["files"] == 1
    assert cli.json("verify")["ok"]
    world.clean_all()
    assert world.in_source() == []

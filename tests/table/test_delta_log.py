"""The commits that tidyload writes to a Delta log."""

import json
from urllib.parse import quote, unquote

import pytest

from tests.support.world import BUCKET
from tests.table.test_rewrite import append, create, ids, mark, plan_for, rows
from tidyload import engine
from tidyload.config.partitioning import Term
from tidyload.errors import CommitConflict, TableError
from tidyload.schema import ddl
from tidyload.table import rewrite
from tidyload.table.protocol import Commit, Transaction
from tidyload.table.writer import write_rows


@pytest.fixture
def db():
    with engine.connect() as connection:
        yield connection


def key(version):
    return f"table/_delta_log/{version:020}.json"


def read(world, version):
    return list(map(json.loads, world.s3.get_object(Bucket=BUCKET, Key=key(version))["Body"].iter_lines()))


def write(world, version, actions):
    world.s3.put_object(Bucket=BUCKET, Key=key(version), Body="\n".join(map(json.dumps, actions)))


def replacing_all(db, snapshot):
    return Commit(mark(snapshot), write_rows(db, "SELECT 2 id", snapshot), snapshot.files())


@pytest.mark.parametrize("after_a_checkpoint", [False, True])
@pytest.mark.parametrize(
    "spell",
    [lambda path: path.replace("%", "%25").replace(" ", "%20"), lambda path: quote(path, safe="/")],
    ids=["as Spark does", "with every sign encoded"],
)
def test_a_rewrite_removes_a_file_however_another_engine_spelt_its_path(world, db, spell, after_a_checkpoint):
    table = create(world, "id INT, city STRING", [Term("city")])
    append(db, table, "SELECT 1 id, 'São Paulo+1:' city")
    actions = read(world, 1)
    (add,) = [each["add"] for each in actions if "add" in each]
    theirs = "city=São Paulo+1%3A/part-0.parquet"
    source = {"Bucket": BUCKET, "Key": f"table/{unquote(add['path'])}"}
    world.s3.copy_object(Bucket=BUCKET, Key=f"table/{theirs}", CopySource=source)
    add["path"] = spell(theirs)
    write(world, 1, actions)
    if after_a_checkpoint:
        world.delta().create_checkpoint()

    for _ in range(2):  # The second time, it removes a file of its own.
        rewrite.rewrite(db, plan_for(table))
        assert rows(table.snapshot()) == [{"id": 1, "city": "São Paulo+1:"}]


def test_a_rewrite_never_replaces_a_commit_that_lands_at_the_same_moment(world, db, moto):
    table, rivals = create(world, "id INT"), ["SELECT 9 id"]
    append(db, table, "SELECT 1 id")
    snapshot = table.snapshot()

    def just_before(name, params, send):
        if name == "PutObject" and params["Key"] == key(2) and rivals:
            append(db, table, rivals.pop())
        return send()

    with moto.hook(just_before), pytest.raises(CommitConflict):
        snapshot.commit(replacing_all(db, snapshot))
    assert ids(table.snapshot()) == [1, 9]


@pytest.mark.parametrize("why", ["the table was dropped", "that entry has expired"])
def test_a_rewrite_conflicts_although_its_version_is_free(world, db, why):
    table = create(world, "id INT")
    append(db, table, "SELECT 1 id")
    snapshot = table.snapshot()
    commit = replacing_all(db, snapshot)
    if why == "that entry has expired":
        append(db, table, "SELECT 8 id")
        append(db, table, "SELECT 9 id")
        world.delta().create_checkpoint()
    for version in range(3):
        world.s3.delete_object(Bucket=BUCKET, Key=key(version))
    with pytest.raises(CommitConflict):
        snapshot.commit(commit)
    assert "Contents" not in world.s3.list_objects_v2(Bucket=BUCKET, Prefix=key(2))


def test_a_new_schema_keeps_the_rest_of_the_tables_metadata(world, db):
    table = create(world, "id INT, note STRING, city STRING", [Term("city")], {"comment": "Ours", "a": "b"})
    append(db, table, "SELECT 1 id, 'x' note, 'Oslo' city")
    snapshot = table.snapshot()
    narrower = snapshot.altered([column for column in snapshot.columns if column.name != "note"])
    rewrite.rewrite(db, plan_for(table, target=narrower))
    before, after = (next(a["metaData"] for a in read(world, v) if "metaData" in a) for v in (0, 2))
    assert after == before | {"schemaString": after["schemaString"]}
    assert rows(table.snapshot()) == [{"id": 1, "city": "Oslo"}]


def test_the_times_in_commits_never_go_back(world, db):
    table, tomorrow = create(world, "id INT"), 2**43
    append(db, table, "SELECT 1 id")
    metadata = next(each["metaData"] for each in read(world, 0) if "metaData" in each)
    metadata["configuration"]["delta.enableInCommitTimestamps"] = "true"
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": ["inCommitTimestamp"]}
    write(
        world,
        2,
        [{"commitInfo": {"inCommitTimestamp": tomorrow}}, {"protocol": protocol}, {"metaData": metadata}],
    )
    rewrite.rewrite(db, plan_for(table))
    assert read(world, 3)[0]["commitInfo"]["inCommitTimestamp"] == tomorrow + 1


def test_an_append_only_table_can_be_compacted_but_not_changed(world, db):
    table = create(world, "id INT", properties={"delta.appendOnly": "true"})
    append(db, table, "SELECT 1 id", "SELECT 2 id")
    with pytest.raises(TableError, match="append-only"):
        rewrite.rewrite(db, plan_for(table, select="FROM old_rows WHERE id = 1"))
    rewrite.rewrite(db, plan_for(table, changes_rows=False))
    assert (ids(table.snapshot()), len(table.snapshot().files())) == ([1, 2], 1)


def test_a_table_whose_files_are_only_ever_replaced_gets_checkpoints(world, db):
    table = create(world, "id INT", properties={"delta.checkpointInterval": "3"})
    for _ in range(6):
        snapshot = table.snapshot()
        snapshot.commit(replacing_all(db, snapshot))
    last = world.s3.get_object(Bucket=BUCKET, Key="table/_delta_log/_last_checkpoint")["Body"]
    assert (json.load(last)["version"], ids(table.snapshot())) == (5, [2])


def test_a_file_that_stayed_beside_its_replacement_is_found_and_mended(world, cli):
    world.load({"a.csv": "id\n1\n"})
    version = world.delta().version()
    (add,) = [each["add"] for each in read(world, version) if "add" in each]
    source = {"Bucket": BUCKET, "Key": f"table/{add['path']}"}
    world.s3.copy_object(Bucket=BUCKET, Key="table/part-0.parquet", CopySource=source)
    write(world, version + 1, [{"add": add | {"path": "part-0.parquet", "dataChange": False}}])
    assert world.column() == ["1", "1"]
    assert "a.csv" in cli("verify", expect=1).out
    cli("reload", "a.csv", "--yes")
    assert (world.column(), cli.json("verify")["ok"]) == (["1"], True)


def appending(db, snapshot, value, job):
    return Commit([Transaction(job, 1)], write_rows(db, f"SELECT {value} id", snapshot))


def test_an_append_passes_over_other_writers_rows(world, db):
    table = create(world, "id INT")
    append(db, table, "SELECT 1 id")
    snapshot = table.snapshot()
    rewrite.rewrite(db, plan_for(table))
    append(db, table, "SELECT 2 id")
    snapshot.commit(appending(db, snapshot, 3, "job"))
    assert (ids(table.snapshot()), world.delta().version()) == ([1, 2, 3], 4)


@pytest.mark.parametrize("rival", ["transaction", "columns", "features", "another table"])
def test_an_append_passes_over_nothing_else(world, db, rival):
    table = create(world, "id INT")
    snapshot = table.snapshot()
    commit = appending(db, snapshot, 1, "job")
    if rival == "transaction":
        table.snapshot().commit(Commit(commit.transactions))
    elif rival == "columns":
        table.snapshot().add_columns(ddl.parse("note STRING"), None)
    elif rival == "features":
        write(world, 1, [{"protocol": {"minReaderVersion": 1, "minWriterVersion": 3}}])
    else:
        world.drop_table()
        create(world, "id INT")
    append(db, table, "SELECT 2 id, 'x' note")
    with pytest.raises(CommitConflict):
        snapshot.commit(commit)
    assert ids(table.snapshot()) == [2]


def test_a_rewrite_passes_over_no_append(world, db):
    table = create(world, "id INT")
    append(db, table, "SELECT 1 id")
    snapshot = table.snapshot()
    table.snapshot().commit(appending(db, snapshot, 3, "job"))
    with pytest.raises(CommitConflict):
        snapshot.commit(replacing_all(db, snapshot))


@pytest.mark.parametrize(
    "protocol", [{"minWriterVersion": 7, "writerFeatures": ["catalogManaged"]}, {"minWriterVersion": 8}]
)
def test_not_even_an_empty_commit_is_made_in_a_table_with_an_unknown_feature(world, protocol):
    table = create(world, "id INT")
    write(world, 1, [{"protocol": {"minReaderVersion": 1} | protocol}])
    with pytest.raises(TableError, match="cannot honour"):
        table.snapshot().commit(Commit([Transaction("job", 1)]))


def test_a_checksum_that_outlived_its_commit_stops_no_append(world, db):
    table = create(world, "id INT")
    world.s3.put_object(Bucket=BUCKET, Key=key(2).replace(".json", ".crc"), Body="{}")
    append(db, table, "SELECT 1 id")
    assert table.snapshot().version == 1

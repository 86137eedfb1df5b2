"""Trino changes a stream's table, and no row is lost or doubled."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.engines import server
from tests.support.sandbox import eventually
from tests.support.world import BUCKET, DELETE, MOVE, on_both_formats
from tidyload import Client
from tidyload.aws import objects
from tidyload.loading import commit
from tidyload.table.catalog import glue

MERGE = (
    "MERGE INTO orders USING (VALUES '{}') AS changes (id) ON orders.id = changes.id "
    "WHEN MATCHED THEN UPDATE SET note = 'merged'"
)
OPTIMIZE = "ALTER TABLE orders EXECUTE optimize"
on_iceberg = pytest.mark.parametrize("table_kind", ["glue"])


def vacuum(sql, is_iceberg, retention="0s"):
    if is_iceberg:
        for procedure in ("expire_snapshots", "remove_orphan_files"):
            sql(f"ALTER TABLE orders EXECUTE {procedure}(retention_threshold => '{retention}')")
    else:
        sql(f"CALL system.vacuum(CURRENT_SCHEMA, 'orders', '{retention}')")


@pytest.mark.parametrize("is_large", [False, True])
def test_a_checkpoint_that_trino_wrote_is_all_that_is_left_of_the_log(world, sql, cli, monkeypatch, is_large):
    world.configure(partitionBy="shop")
    for number in range(8):
        world.load({f"{number}.csv": f"id,note,shop\n{number},x,s{number % 2}\n"})
    while (version := world.delta().version()) < 10:  # Trino's come one version after deltalake's.
        sql(MERGE.format("1"))
    log = [each["Key"] for each in objects.listing(world.spec.table / "_delta_log")]
    assert f"table/_delta_log/{version:020}.checkpoint.parquet" in log
    objects.delete_keys(BUCKET, [key for key in log if key < f"table/_delta_log/{version:020}"])

    assert sum(file.rows for file in world.snapshot().files()) == 8
    if is_large:
        monkeypatch.setattr("tidyload.table.delta.snapshot.MOST_FILES_IN_A_HANDLE", 0)
    cli("alter", "--type", "id BIGINT", "--yes")
    if not is_large:  # Otherwise the next load replaces the checkpoint, whose statistics have the old type.
        assert sql("SELECT sum(id) FROM orders") == [(28,)]
    world.load({"8.csv": "id,note,shop\n8,x,s0\n"})
    expected = [(number, "merged" if number == 1 else "x", f"s{number % 2}") for number in range(9)]
    assert sql("SELECT id, note, shop FROM orders ORDER BY id") == expected
    assert world.column() == list(range(9))


@on_both_formats
def test_each_kind_of_change_between_a_batchs_ingest_and_its_commit(world, sql):
    world.configure(MOVE | {"cleanSource.retentionDuration": "1 day"})
    world.load({"a.csv": "id,note\na1,x\na2,x\n", "b.csv": "id,note\nb1,x\n"})
    changes = [
        lambda: sql("DELETE FROM orders WHERE id = 'a1'"),
        lambda: sql(MERGE.format("b1")),
        lambda: sql(OPTIMIZE),
        lambda: vacuum(sql, world.spec.is_iceberg),  # It also takes the open batch's data file.
    ]
    for number, change in enumerate(changes):
        world.upload(f"{number}.csv", f"id,note\n{number},x\n")
        run = world.start().begin().ingest()
        change()
        assert run.commit().plan().load_all().finish().record["error"] is None
    world.clean_all()
    expected = [(each, "x") for each in ("0", "1", "2", "3", "a2")] + [("b1", "merged")]
    assert sql("SELECT id, note FROM orders ORDER BY id") == expected
    assert (world.in_source(), world.status()["cleaning"]["blocked"]) == (["a.csv"], None)


@on_both_formats
def test_a_vacuum_with_no_retention_that_takes_a_data_file_during_its_commit(world, sql, cli, monkeypatch):
    def vacuum_after(snapshot, parts, check=commit.first_missing):
        assert check(snapshot, parts) is None
        vacuum(sql, world.spec.is_iceberg)

    world.configure(DELETE).load({"a.csv": "id\n1\n"})
    with monkeypatch.context() as patch:
        patch.setattr(commit, "first_missing", vacuum_after)
        world.load({"b.csv": "id\n2\n"})
    world.run(clean=True)
    assert "b.csv" in world.in_source()
    assert cli.json("repair", "--yes")["lost"] == 1
    cli("reload", "b.csv", "--yes")
    world.clean_all()
    assert (sql("SELECT id FROM orders ORDER BY id"), world.in_source()) == ([("1",), ("2",)], [])


@on_both_formats
def test_deleted_rows_stay_gone_after_a_vacuum_and_the_loss_of_the_state(world, sql, cli):
    world.load({"a.csv": "id\n1\n", "b.csv": "id\n2\n"})
    sql("DELETE FROM orders WHERE id = '1'")
    cli("verify", "--accept-deleted-rows", "--yes")
    vacuum(sql, world.spec.is_iceberg)
    world.lose_state()
    cli("repair", "--yes")
    world.backfill()
    assert world.run().record["error"] is None
    assert sql("SELECT id FROM orders") == [("2",)]


@on_both_formats
def test_a_truncation_pauses_cleaning(world, sql):
    world.configure(MOVE).load({"a.csv": "id\n1\n"})
    sql("DELETE FROM orders")
    world.run(clean=True)
    assert world.in_source() == ["a.csv"]


@on_iceberg
def test_loading_goes_on_after_trino_has_rewritten_the_tables_entry_in_glue(world, sql):
    world.load({"a.csv": "id\n1\n"})
    sql("INSERT INTO orders (id) VALUES ('theirs')")
    assert not glue.find("shop", "orders").get("StorageDescriptor", {}).get("Location")
    world.load({"b.csv": "id\n2\n"})
    assert sql("SELECT id FROM orders ORDER BY id") == [("1",), ("2",), ("theirs",)]


@on_both_formats
def test_erased_rows_are_gone_for_trino_too_and_its_own_deletes_stay(world, sql):
    world.load({"a.csv": "id\n1\n2\n3\n"})
    sql("DELETE FROM orders WHERE id = '1'")
    Client(world.name).erase("id = '2'")
    assert sql("SELECT id FROM orders") == [("3",)]


@on_iceberg
def test_a_dropped_column_pauses_cleaning(world, sql):
    world.configure(MOVE).load({"a.csv": "id,note\n1,x\n"})
    sql("ALTER TABLE orders DROP COLUMN note")
    world.run(clean=True)
    assert world.in_source() == ["a.csv"]
    assert "dropped the column 'note'" in world.status()["cleaning"]["blocked"]


@on_iceberg
@pytest.mark.parametrize("partition", ["day(eventTime)", "Region"])
def test_a_table_that_is_partitioned_by_a_column_in_mixed_case(world, sql, partition):
    def row(name):
        return json.dumps({"id": name, "Region": "north", "eventTime": "2024-01-01T10:00:00Z"}) + "\n"

    world.configure(partitionBy=partition, schemaHints="eventTime TIMESTAMP").load(
        {"a.json": row("1") + row("2")}
    )
    sql("DELETE FROM orders WHERE id = '1'")
    sql("INSERT INTO orders (id, eventtime) VALUES ('theirs', TIMESTAMP '2024-01-01 11:00:00 UTC')")
    sql(OPTIMIZE)
    world.load({"b.json": row("3")})
    found = sql("SELECT id FROM orders WHERE eventtime < TIMESTAMP '2024-01-02 00:00:00 UTC' ORDER BY id")
    assert found == [("2",), ("3",), ("theirs",)]


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_changes_beside_a_deployed_stream_that_keeps_loading(sandbox, trino_port, kind):
    name, files = f"trino-{kind}", 6
    sandbox.deploy(name, {"tableFormat": kind, "glueDatabase": kind, "glueTable": "orders"})
    sql = server.sql_on(trino_port, f"sandbox_{kind}", kind)

    def load(numbers):
        for number in numbers:
            sandbox.put(name, f"{number}.csv", f"id,note\n{number}a,x\n{number}b,x\n")
            sandbox.cli("wait", name, f"s3://{name}/in/{number}.csv")

    def succeeds(statement):
        """Trino fails a statement that a commit overtakes, and leaves the retry to its user."""
        try:
            return sql(statement) is not None
        except server.trino.exceptions.TrinoExternalError:
            return False

    load([0])
    # A Delta table's database and entry in Glue follow its first commit.
    eventually(lambda: (kind,) in sql("SHOW SCHEMAS") and ("orders",) in sql("SHOW TABLES"))
    with ThreadPoolExecutor(1) as pool:
        loading = pool.submit(load, range(1, files - 1))
        for statement in ("DELETE FROM orders WHERE id = '0a'", MERGE.format("0b"), OPTIMIZE):
            eventually(lambda statement=statement: succeeds(statement), seconds=120)
        # Only its retention keeps a vacuum from the files of a commit that is under way.
        vacuum(sql, kind == "iceberg", "1h")
        loading.result()
    vacuum(sql, kind == "iceberg")
    load([files - 1])
    rest = [(f"{number}{row}", "x") for number in range(1, files) for row in "ab"]
    assert sql("SELECT id, note FROM orders ORDER BY id") == [("0b", "merged"), *rest]
    assert sandbox.json("query", name, "SELECT count(*) AS n FROM data") == [{"n": 2 * files - 1}]

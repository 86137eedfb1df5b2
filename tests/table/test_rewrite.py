"""Scans, commits, the writer and the one rewrite, for every format and catalog."""

import io
import json
import math
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.support.world import TABLE_KINDS
from tidyload import engine
from tidyload.config.partitioning import Term
from tidyload.errors import CommitConflict, TableError
from tidyload.schema import ddl
from tidyload.schema.columns import Field
from tidyload.table import compaction, conflicts, rewrite, streams, table_of
from tidyload.table.delta.snapshot import DeltaSnapshot
from tidyload.table.file_set import DataFile
from tidyload.table.iceberg import manifests
from tidyload.table.protocol import COMMENT, FILE_NUMBER, ROW_POSITION, Commit, Transaction
from tidyload.table.rewrite import Swap
from tidyload.table.writer import write_rows

any_table = pytest.mark.parametrize("table_kind", TABLE_KINDS)
both_formats = pytest.mark.parametrize("table_kind", TABLE_KINDS[:2])
iceberg = pytest.mark.parametrize("table_kind", TABLE_KINDS[1:2])


@pytest.fixture
def db():
    with engine.connect() as connection:
        yield connection


def create(world, columns, terms=(), properties=None):
    table = table_of(world.spec)
    layout = table.first_layout(terms)
    table.create(ddl.parse(columns), layout.partition_by, layout, properties, ())
    return table


def mark(snapshot):
    return [Transaction("tidyload:test", snapshot.version + 1)]


def append(db, table, *queries):
    snapshot = table.snapshot()
    parts = [part for query in queries for part in write_rows(db, query, snapshot)]
    snapshot.commit(Commit(mark(snapshot), parts))
    return parts


def rows(snapshot, *arguments, **how):
    return [row for batch in streams.batches(snapshot.scan(*arguments, **how)) for row in batch.to_pylist()]


def ids(snapshot, files=None):
    return sorted(row["id"] for row in rows(snapshot, ["id"], files))


def plan_for(table, **how):
    def plan():
        snapshot = table.snapshot()
        return Swap(snapshot, snapshot.files(), mark(snapshot), **how)

    return plan


EVERY_TYPE = (
    "id TINYINT, f FLOAT, d DOUBLE, n DECIMAL(30,2), b BINARY, day DATE, ts TIMESTAMP, `It's-odd` STRING, "
    "s STRUCT<x: DOUBLE, w: DECIMAL(38,0), l: ARRAY<SMALLINT>>, m MAP<STRING, STRUCT<t: TIMESTAMP>>"
)
LAST = datetime(9999, 12, 31, 23, 59, 59, 123956, UTC)
EXTREMES = [
    {"id": -128, "f": 0.5, "d": -0.0, "n": Decimal("1" * 28 + ".05"), "b": b"\0\xff", "day": date(1, 1, 1)}
    | {"ts": LAST, "It's-odd": "é\0" * 300, "s": {"x": math.nan, "w": Decimal(10**37), "l": [1, None]}}
    | {"m": [("k", {"t": datetime(1, 1, 1, tzinfo=UTC)})]},
    {"id": 1, "f": math.inf, "d": 0.0, "n": None, "b": b"", "day": None, "ts": None, "It's-odd": ""}
    | {"s": None, "m": []},
]


@any_table
def test_every_value_survives_a_rewrite(world, db):
    from tidyload.reading.values.arrow_types import arrow_schema

    table = create(world, EVERY_TYPE)
    db.register("given", pa.Table.from_pylist(EXTREMES * 50, arrow_schema(table.snapshot().columns)))
    append(db, table, "FROM given")
    before = table.snapshot().files()
    rewrite.rewrite(db, plan_for(table))
    snapshot = table.snapshot()
    assert set(snapshot.files()).isdisjoint(before)
    within = {"ts": [(2**57, 253402300799_123956)]}
    assert snapshot.files(within) and {"ts": LAST} in rows(snapshot, ["ts"], within=within)
    assert repr(rows(snapshot)).replace("zoneinfo.ZoneInfo(key='UTC')", repr(UTC)) == repr(EXTREMES * 50)


@pytest.mark.parametrize(
    ("kind", "value"),
    [("FLOAT", "z"), ("ARRAY<ARRAY<STRUCT<x: DOUBLE>>>", "[[{x: z}]]"), ("MAP<INT, DOUBLE>", "MAP {1: z}")],
)
def test_a_zero_keeps_its_sign(world, db, kind, value):
    table = create(world, f"v {kind}")
    append(db, table, f"SELECT {value} AS v FROM (SELECT 0::DOUBLE * (range % 2 - 0.5) AS z FROM range(100))")
    assert repr(rows(table.snapshot())).count("-0.0") == 50


@both_formats
def test_rows_are_written_to_their_partitions(world, db):
    times = [Term("ts", unit) for unit in ("hour", "month")] if world.spec.is_iceberg else []
    table = create(world, "id INT, p STRING, day DATE, ts TIMESTAMP", [Term("p"), Term("day"), *times])
    values = "(1, 'a/b %', '1969-12-31', '1969-12-31 23:30'), (2, NULL, NULL, NULL), (3, NULL, NULL, NULL)"
    append(db, table, f"FROM (VALUES {values}) t(id, p, day, ts)")
    before = sorted(rows(table.snapshot()), key=lambda row: row["id"])
    rewrite.rewrite(db, plan_for(table))
    snapshot = table.snapshot()
    found = {tuple(ids(snapshot, [file])): [v for _, v in file.partition] for file in snapshot.files()}
    first = ["a/b %", "-1", "-1", "-1"] if times else ["a/b %", "1969-12-31"]
    assert found == {(1,): first, (2, 3): [None] * len(first)}
    assert sorted(rows(snapshot), key=lambda row: row["id"]) == before
    assert (before[0]["p"], before[0]["day"]) == ("a/b %", date(1969, 12, 31))


def test_a_partitioned_table_of_many_columns_is_written_in_little_memory(world):
    table = create(world, "id INT, " + ", ".join(f"c{n} DOUBLE" for n in range(400)), [Term("id")])
    values = ", ".join(f"{n} AS c{n}" for n in range(400))
    with engine.connect(memory_mib=64) as db:
        assert len(append(db, table, f"SELECT range AS id, {values} FROM range(9)")) == 9


@both_formats
def test_a_scan_reads_the_files_and_columns_that_are_asked_for(world, db):
    table = create(world, "id INT, v STRING", properties={COMMENT: "ours", "tidyload.x": "1"})
    append(db, table, "SELECT 1 id, 'a' v", "SELECT 5 id, 'b' v")
    snapshot = table.snapshot()
    assert (snapshot.properties[COMMENT], snapshot.properties["tidyload.x"]) == ("ours", "1")
    (file,) = snapshot.files({"id": [(2, 3), (4, 9)]})
    uncommitted = DataFile.of(*write_rows(db, "SELECT 7 id, 'c' v", snapshot), snapshot.layout)
    found = rows(snapshot, ["v"], [uncommitted, file], positions=True)
    assert {row["v"]: row[FILE_NUMBER] for row in found} == {"c": 0, "b": 1}
    assert rows(snapshot, None, []) == []


@both_formats
def test_appended_files_are_known_through_a_compaction_but_not_a_change_of_rows(world, db, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_SAVED_FILES", 1)
    table = create(world, "id INT")
    append(db, table, "SELECT 1 id")
    start = table.snapshot().version
    append(db, table, "SELECT 2 id", "SELECT 3 id")
    assert compaction.compact(table, 60, bool).files_joined == 3
    append(db, table, "SELECT 4 id")
    snapshot = table.snapshot()
    assert (ids(snapshot, snapshot.appended_since(start)), ids(snapshot.at(start))) == ([2, 3, 4], [1])
    assert ids(snapshot, snapshot.appended_since(0)) == [1, 2, 3, 4]
    assert (snapshot.appended_since(snapshot.version), snapshot.appended_since(99)) == ([], None)
    rewrite.rewrite(db, plan_for(table, select="FROM old_rows WHERE id > 1"))
    assert (table.snapshot().appended_since(start), ids(table.snapshot())) == (None, [2, 3, 4])


@both_formats
def test_columns_and_rows_change_in_one_commit(world, db):
    table = create(world, "id STRING, gone STRING")
    append(db, table, "SELECT '1' id, 'x' gone")
    version = table.snapshot().version

    def plan():
        snapshot = table.snapshot()
        target = snapshot.altered([Field("id", "long")])
        twice = lambda batch: [pa.table({"id": batch["id"].cast(pa.int64())})] * 2  # noqa: E731
        return Swap(snapshot, snapshot.files(), mark(snapshot), map_batch=twice, target=target)

    rewrite.rewrite(db, plan)
    assert (rows(table.snapshot()), table.snapshot().version) == ([{"id": 1}] * 2, version + 1)


@both_formats
def test_an_error_in_the_mapping_is_raised_as_it_is_and_changes_nothing(world, db):
    table = create(world, "id INT")
    append(db, table, "SELECT 1 id", "SELECT 2 id")

    def interrupted(batch):
        yield batch
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        rewrite.rewrite(db, plan_for(table, map_batch=interrupted))
    assert ids(table.snapshot()) == [1, 2]


@both_formats
def test_after_a_conflict_only_the_new_files_are_read(world, db, monkeypatch):
    monkeypatch.setattr(rewrite, "STEP_FILES", 2)
    table, seen, rivals = create(world, "id INT"), [], ["SELECT 9 id"]
    append(db, table, *(f"SELECT {n} id" for n in range(3)))

    def note(batch):
        seen.extend(batch["id"].to_pylist())
        return [batch]

    def load():  # under another transaction id, so only the rewrite's own rule makes the two conflict
        while rivals:
            snapshot = table.snapshot()
            snapshot.commit(Commit([Transaction("rival", 1)], write_rows(db, rivals.pop(), snapshot)))

    plan = plan_for(table, map_batch=note, before_commit=load)
    assert (rewrite.rewrite(db, plan), len(table.snapshot().files())) == (True, 3)
    assert sorted(seen) == ids(table.snapshot()) == [0, 1, 2, 9]


@both_formats
def test_a_rewrite_whose_reply_is_lost_is_not_done_twice(world, db, monkeypatch):
    table = create(world, "id INT")
    append(db, table, "SELECT 1 id")
    commit, lost = type(table.snapshot()).commit, [CommitConflict("The retry found its own commit.")]

    def twice(*arguments):
        commit(*arguments)
        if lost:
            raise lost.pop()

    monkeypatch.setattr(type(table.snapshot()), "commit", twice)
    assert rewrite.rewrite(db, plan_for(table, select="SELECT id + 1 AS id FROM old_rows"))
    assert ids(table.snapshot()) == [2]


@both_formats
def test_a_new_file_that_is_vacuumed_before_the_commit_is_written_again(world, db, moto):
    table, doomed = create(world, "id INT"), []
    append(db, table, "SELECT 1 id")

    def vacuum(name, params, send):
        reply = send()
        if name == "PutObject" and params["Key"].endswith(".parquet") and not doomed:
            doomed.append(moto.remove(f"s3://{params['Bucket']}/{params['Key']}"))
        return reply

    with moto.hook(vacuum):
        rewrite.rewrite(db, plan_for(table))
    assert doomed and ids(table.snapshot()) == [1]


@both_formats
def test_a_commit_cannot_remove_a_file_that_its_snapshot_lacks(world, db):
    table = create(world, "id INT")
    parts = append(db, table, "SELECT 1 id")
    old = table.snapshot().files()
    rewrite.rewrite(db, plan_for(table))
    with pytest.raises(CommitConflict):
        table.snapshot().commit(Commit([Transaction("t", 1)], parts, old))
    assert ids(table.snapshot()) == [1]


def test_a_commit_that_always_conflicts_is_given_up(monkeypatch):
    monkeypatch.setattr(conflicts, "PAUSE_SECONDS", 0)
    attempts = []

    def attempt():
        attempts.append(1)
        raise CommitConflict("A rival.")

    with pytest.raises(TableError, match="kept changing"):
        conflicts.retry_conflicts(attempt)
    assert len(attempts) == conflicts.MAX_ATTEMPTS


@iceberg
def test_rows_are_deleted_by_position_with_one_delete_file_for_each_data_file(world, db):
    table = create(world, "id INT, p INT", [Term("p")])
    append(db, table, "SELECT range AS id, range // 2 AS p FROM range(28)")
    for doomed in [*range(0, 24, 2), 1]:
        snapshot = table.snapshot()
        files = list(snapshot.files())
        (row,) = [row for row in rows(snapshot, ["id"], files, positions=True) if row["id"] == doomed]
        snapshot.commit(Commit(mark(snapshot), delete_rows={files[row[FILE_NUMBER]]: [row[ROW_POSITION]]}))
    left, theirs = [*range(3, 24, 2), *range(24, 28)], world.engine.table
    assert ids(table.snapshot()) == sorted(theirs.scan().to_arrow()["id"].to_pylist()) == left
    assert theirs.current_snapshot().summary["total-delete-files"] == "12"
    assert len(theirs.current_snapshot().manifests(theirs.io)) < 8
    rewrite.rewrite(db, plan_for(table))
    assert world.engine.table.current_snapshot().summary["total-delete-files"] == "0"
    assert ids(table.snapshot()) == left


def test_a_compacted_file_has_the_statistics_and_types_of_a_loaded_one(world, moto, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_SAVED_FILES", 1)
    world.configure(schemaHints="ts TIMESTAMP, s STRUCT<x: DOUBLE, w: DECIMAL(30,0)>", maxFilesPerTrigger="1")
    line = '{"t": "a", "ts": "2026-01-01T00:00:00.123956Z", "s": {"x": %s, "w": 12345678901234567890123}}'
    world.load({"a.json": line % '"NaN"', "b.json": line % "1.5"})
    assert compaction.compact(table_of(world.spec), 60, bool).files_joined == 2
    log = moto.stored(f"{world.table}_delta_log/{world.snapshot().version:020}.json")
    (add,) = [action["add"] for action in map(json.loads, log.splitlines()) if "add" in action]
    highest = json.loads(add["stats"])["maxValues"]
    assert (highest["ts"], "s" in highest, add["dataChange"]) == ("2026-01-01T00:00:00.124Z", False, False)
    stored = pq.ParquetFile(io.BytesIO(moto.stored(world.table + add["path"])))
    assert stored.schema_arrow.field("t").type == pa.string()
    footer = stored.metadata.row_group(0)
    (nested,) = [c for c in map(footer.column, range(footer.num_columns)) if c.path_in_schema == "s.x"]
    assert not nested.statistics.has_min_max


@both_formats
def test_a_bound_covers_every_row_group(world, db, monkeypatch):
    """DuckDB gives a row group with a long text, or with NaN, no bounds."""
    monkeypatch.setattr("tidyload.table.writer._PARQUET", "FORMAT parquet, ROW_GROUP_SIZE 2048")
    table = create(world, "id INT, t STRING, d DOUBLE")
    text = "CASE range WHEN 3000 THEN repeat('é', 300) WHEN 3001 THEN 'A' ELSE 'm' END"
    number = "CASE range WHEN 3000 THEN 'nan'::DOUBLE WHEN 3001 THEN -5 ELSE 1 END"
    append(db, table, f"SELECT range AS id, {text} AS t, {number} AS d FROM range(9000)")
    snapshot = table.snapshot()
    for within in [{"t": [("é", "ü")]}, {"t": [("A", "B")]}, {"d": [(-6, -4)]}, {"id": [(8999, 8999)]}]:
        assert snapshot.files(within), within


@iceberg
def test_many_files_are_written_and_read_a_bounded_manifest_at_a_time(world, db, monkeypatch):
    monkeypatch.setattr(manifests, "MOST_ENTRIES", 2)
    table = create(world, "id INT", [Term("id")])
    append(db, table, "SELECT range AS id FROM range(5)")
    rewrite.rewrite(db, plan_for(table, select="SELECT id + 1 AS id FROM old_rows"))
    listed = world.engine.table.current_snapshot().manifests(world.engine.table.io)
    assert sorted(each.added_files_count for each in listed if each.added_files_count) == [1, 2, 2]
    assert ids(table.snapshot()) == [1, 2, 3, 4, 5]


def test_a_scan_of_many_files_is_several_queries_that_give_the_same_rows(world, db, monkeypatch):
    table = create(world, "id INT, part INT", [Term("part")])
    append(db, table, "SELECT range AS id, range % 5 AS part FROM range(10)")
    snapshot, queries, query = table.snapshot(), [], DeltaSnapshot.query
    files = list(snapshot.files())

    def scans():
        found = [
            rows(snapshot),
            rows(snapshot, within={"id": [(3, 6)]}),
            rows(snapshot, None, files, positions=True),
        ]
        return [sorted(some, key=lambda row: row["id"]) for some in found]

    at_once = scans()
    monkeypatch.setattr("tidyload.table.delta.snapshot.FILES_IN_A_QUERY", 2)
    monkeypatch.setattr(DeltaSnapshot, "query", lambda *given: queries.append(1) or query(*given))
    assert scans() == at_once and list(map(len, at_once)) == [10, 4, 10]
    assert len(queries) == 9

    world.s3.delete_object(Bucket=snapshot.location.bucket, Key=snapshot.location.prefix + files[-1].path)
    with pytest.raises(TableError):
        rows(snapshot)

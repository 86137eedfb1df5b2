import io
from datetime import UTC, datetime, timedelta

import pyarrow.parquet as pq
import pytest

from tests.support.reloading import reload
from tests.support.world import BUCKET, DELETE, MOVE, TABLE_KINDS
from tidyload.cleaning import copying
from tidyload.operations import alter
from tidyload.operations.alter.plan import Request
from tidyload.table.protocol import Commit, Transaction
from tidyload.table.statistics import FileSummary

pytestmark = pytest.mark.parametrize("table_kind", TABLE_KINDS[:2])

LATIN = "name\nZoë\n".encode("cp1252")


def names(world):
    rows = world.query("SELECT _source_file, name FROM data")
    return {row["_source_file"].removeprefix(world.source): row["name"] for row in rows}


@pytest.fixture
def three_days(world):
    """A file a day, each read in the wrong encoding. The first two are in the archive."""
    world.configure(MOVE, encoding="cp1251")
    for day in ("mon", "tue", "wed"):
        world.advance("1 day")
        world.load({f"{day}/a.csv": LATIN})
    assert (world.in_source(), set(names(world).values())) == (["wed/a.csv"], {"Zoл"})
    return world.configure(encoding="cp1252")


@pytest.mark.parametrize(
    "choice",
    [["tue/"], ["--since", "36 hours ago", "--until", "12 hours"], "dates"],
)
def test_a_day_of_files_is_mended_in_one_commit(three_days, cli, choice):
    if choice == "dates":
        since, until = ((datetime.now(UTC) - timedelta(hours=n)).isoformat() for n in (36, 12))
        choice = ["--since", since, "--until", until]
    version, files = three_days.snapshot().version, three_days.files()
    origins = "SELECT _source_file, _source_etag FROM data ORDER BY 1"
    before = three_days.query(origins)
    assert cli.json("reload", *choice, "--dry-run") == ["s3://lake/in/tue/a.csv"]
    assert cli.json("reload", *choice, "--yes")["reloaded"] == 1
    assert names(three_days) == {"mon/a.csv": "Zoл", "tue/a.csv": "Zoë", "wed/a.csv": "Zoл"}
    assert (three_days.snapshot().version, three_days.files()) == (version + 1, files)
    assert three_days.query(origins) == before
    assert cli.json("verify")["ok"]


def test_nothing_changes_without_a_yes_or_a_match(three_days, cli):
    version = three_days.snapshot().version
    assert "Add --yes" in cli("reload", "tue/", expect=2).err
    assert "No file at s3://lake/in/thu/" in cli("reload", "thu/", "--yes", expect=1).err
    assert "not a time" in cli("reload", "--since", "monday", expect=2).err
    assert "Name the files" in cli("reload", "--yes", expect=2).err
    assert three_days.snapshot().version == version


def test_a_file_that_the_new_options_cannot_read_keeps_its_rows(world, cli):
    world.load({"a.csv": "name\nx\n", "b.json": '{"name": "y"}\n'})
    world.configure(format="json")
    result = cli.json("reload", "s3://lake/in/", "--yes", expect=1)
    assert [bool(file["error"]) for file in result["files"]] == [True, False]
    assert (names(world), world.file("a.csv")["ingestion_state"]) == (
        {"a.csv": "x", "b.json": "y"},
        "INGESTED",
    )


def test_a_version_that_is_gone_keeps_its_rows_beside_the_one_that_replaced_it(world, cli):
    world.load({"a.csv": "id\n1\n"})
    world.load({"a.csv": "id\n2\n3\n"})
    world.configure(comment="3")
    assert "neither the source nor the archive" in cli("reload", "a.csv", "--yes", expect=1).err
    assert world.column() == ["1", "2"]


def test_a_deleted_file_is_reloaded_once_it_is_restored_under_a_new_etag(world, cli, versioned, monkeypatch):
    monkeypatch.setattr(copying, "MULTIPART_BYTES", 0)
    world.configure(DELETE, encoding="cp1251").load({"a.csv": LATIN})
    world.advance("31 days")
    world.run(clean=True)
    cli("restore", "a.csv")
    world.configure(encoding="cp1252").run()
    assert world.s3.head_object(Bucket=BUCKET, Key="in/a.csv")["ETag"].endswith('-1"')
    cli("reload", "a.csv", "--yes")
    assert ([row["name"] for row in world.query("SELECT name FROM data")], cli.json("verify")["ok"]) == (
        ["Zoë"],
        True,
    )


def test_rescued_values_move_into_their_column(world, cli):
    world.configure(schemaHints="day date, n int", partitionBy="n", sep=",")
    world.load({"a.csv": "day,n\n02|03|2026,1\n", "b.csv": "day,n\n2026-03-01,1\n"})
    assert world.status()["rescued_rows"] == 1
    world.configure(dateFormat="dd|MM|yyyy")
    cli("reload", "a.csv", "--yes")
    rows = cli.json("query", "SELECT day, n, _rescued_data AS r FROM data ORDER BY 1")
    assert rows == [{"day": f"2026-03-0{day}", "n": 1, "r": None} for day in (1, 2)]
    assert world.status()["rescued_rows"] == 0


def test_a_dropped_table_is_refilled_before_cleaning_goes_on(world, cli):
    world.configure(MOVE).load({"day/a.csv": "id\n1\n"})
    world.engine.drop()
    world.run()
    cli.json("clean", "--pause")
    assert cli.json("clean", "--resume")["paused"]
    world.run(clean=True)
    assert world.in_source() == ["day/a.csv"]
    cli.json("reload", "day/", "--yes")
    assert not cli.json("clean", "--resume")["paused"]
    world.run(clean=True)
    assert (world.column(), world.in_source()) == (["1"], [])

    world.load({"day/a.csv": "id\n1\n"})
    assert world.column() == ["1"]


def test_a_neighbours_last_day_survives_in_a_file_that_spark_wrote_with_int96(world, moto, cli):
    world.configure(schemaHints="id INT, until TIMESTAMP")
    world.load({"a.csv": "id,until\n1,\n", "b.csv": "id,until\n2,9999-12-31T23:59:59.999999Z\n"})
    snapshot, (uri,), stored = world.snapshot(), world.engine.data_files(), io.BytesIO()
    rows = pq.ParquetFile(io.BytesIO(moto.stored(uri))).read()
    pq.write_table(rows, stored, use_deprecated_int96_timestamps=True, store_schema=False)
    part = snapshot.layout.part("spark.parquet", stored.tell(), {}, FileSummary(2, []))
    moto.store(f"s3://{'/'.join(snapshot.folder.location.object(part.path))}", stored.getvalue())
    snapshot.commit(Commit([Transaction("spark", 1)], [part], snapshot.files(), changes_rows=False))
    cli("reload", "a.csv", "--yes")
    found = world.query("SELECT id, until::VARCHAR AS until FROM data ORDER BY id")
    assert found == [{"id": 1, "until": None}, {"id": 2, "until": "9999-12-31 23:59:59.999999+00"}]


def test_a_column_that_is_dropped_before_or_during_a_reload_stays_out(world, moto, cli):
    world.load({"a.csv": "id,ssn,card\n1,123,456\n"})
    cli("alter", "--drop", "ssn", "--yes")

    def drop():
        alter.alter(world.state, Request(drops=["card"]))

    with moto.before("PutObject", drop, lambda params: params["Key"].endswith(".parquet")):
        cli("reload", "a.csv", "--yes")
    (row,) = world.query("SELECT * FROM data")
    assert ([name for name in row if name[0] != "_"], row["_rescued_data"]) == (["id"], None)


def test_a_reload_that_dies_after_its_commit_is_known_to_a_repair(world, moto, cli):
    world.load({"a.csv": "id\n1\n2\n"})
    world.configure(comment="2")
    with moto.failing("UpdateItem", "AccessDeniedException"), pytest.raises(Exception, match="AccessDenied"):
        reload(world.state, ["in/a.csv"])
    world.lose_state().run()
    cli("repair", "--yes")
    assert (world.column(), world.file("a.csv")["rows"], cli.json("verify")["ok"]) == (["1"], 1, True)

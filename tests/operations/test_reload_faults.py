"""A reload beside everything else that writes, and cut short at every step."""

import itertools
import json
from contextlib import contextmanager
from unittest.mock import patch

import deltalake
import pyarrow as pa
import pytest
from deltalake import write_deltalake

from tests.support.reloading import reload
from tests.support.world import BUCKET, MOVE, TABLE_KINDS
from tidyload.errors import CommitConflict
from tidyload.table.delta import access
from tidyload.table.delta.snapshot import DeltaSnapshot
from tidyload.table.iceberg.snapshot import IcebergSnapshot

both_formats = pytest.mark.parametrize("table_kind", TABLE_KINDS[:2])

# Read with a comma, each file has one column. The right separator gives it two.
FILES = {"a.csv": "id;v\n1;a\n2;a\n", "b.csv": "id;v\n3;b\n"}
OLD = [("a.csv", None, "1;a"), ("a.csv", None, "2;a"), ("b.csv", None, "3;b")]
A_MENDED = [("a.csv", "1", None), ("a.csv", "2", None), ("b.csv", None, "3;b")]


class Crash(BaseException):
    pass


@pytest.fixture
def misread(world):
    world.configure(sep=",").load(FILES)
    return world.configure(sep=";")


def rows(world):
    found = world.query("SELECT * FROM data")
    named = [(row["_source_file"].removeprefix(world.source), row.get("id"), row["id_v"]) for row in found]
    return sorted(named, key=str)


@contextmanager
def around_commit(before=lambda: None, after=lambda: None):
    """Do these once, around the first commit in either format."""
    todo = [True]

    def wrapped(real):
        def commit(*arguments):
            if not (todo and todo.pop()):
                return real(*arguments)
            before()
            real(*arguments)
            return after()

        return commit

    with (
        patch.object(DeltaSnapshot, "commit", wrapped(DeltaSnapshot.commit)),
        patch.object(IcebergSnapshot, "commit", wrapped(IcebergSnapshot.commit)),
    ):
        yield


def assert_counts_agree(world):
    found = world.query("SELECT _source_file AS path, count(*) AS n FROM data GROUP BY 1")
    assert {row["path"]: row["n"] for row in found} == {
        f["path"]: f["rows"] for f in world.files() if f["rows"]
    }
    assert world.status()["rows"] == sum(row["n"] for row in found)


def test_a_crash_at_any_request_leaves_old_rows_or_new_and_a_second_try_mends(misread, moto):
    seen = []
    for step in itertools.count():
        requests = itertools.count()

        def die(name, params, send, step=step, requests=requests):
            if name == "GetObject" and "_delta_log" in params["Key"]:  # Each try adds more of these.
                return send()
            if next(requests) >= step:
                raise Crash
            return send()

        try:
            with moto.hook(die):
                reload(misread.state, ["in/a.csv"])
        except Crash:
            seen.append(rows(misread))
        else:
            break
    assert seen == [OLD] * seen.count(OLD) + [A_MENDED] * seen.count(A_MENDED)
    assert OLD in seen and A_MENDED in seen
    assert rows(misread) == A_MENDED
    assert_counts_agree(misread)


def test_counts_that_a_crash_left_stale_are_mended_by_a_second_try(world, moto):
    world.load({"a.csv": "id\n1\n2\n"})
    world.configure(header="false")
    with moto.failing("UpdateItem", "AccessDeniedException"), pytest.raises(Exception, match="AccessDenied"):
        reload(world.state, ["in/a.csv"])
    assert (len(world.query("SELECT * FROM data")), world.file("a.csv")["rows"]) == (3, 2)
    reload(world.state, ["in/a.csv"])
    assert_counts_agree(world)


@pytest.mark.parametrize("compacted", [False, True])
@both_formats
def test_a_commit_whose_reply_is_lost_counts_once(misread, compacted):
    def lose_reply():
        if compacted:
            misread.engine.compact()
        raise CommitConflict("The retry found its own commit.")

    with around_commit(after=lose_reply):
        reload(misread.state, ["in/a.csv"])
    assert rows(misread) == A_MENDED
    assert_counts_agree(misread)


@both_formats
def test_a_load_that_commits_meanwhile_keeps_its_rows(misread):
    misread.upload("c.csv", "id;v\n4;c\n")
    with around_commit(misread.run):
        reload(misread.state, ["in/a.csv"])
    assert rows(misread) == [*A_MENDED, ("c.csv", "4", None)]


@pytest.mark.parametrize("header", ["id;v", "ID;V"])
@both_formats
def test_a_batch_that_was_read_before_the_reload_commits_after_it(misread, header):
    misread.upload("c.csv", f"{header}\n4;c\n")
    run = misread.start().begin().ingest()
    reload(misread.state, ["in/a.csv"])
    run.commit().plan().load_all().finish()
    assert rows(misread) == [*A_MENDED, ("c.csv", "4", None)]
    assert_counts_agree(misread)


@both_formats
def test_a_load_that_spells_a_new_column_first_makes_the_reload_read_again(misread, moto):
    misread.upload("c.csv", "id;V\n4;c\n")
    with moto.before("PutObject", misread.run, lambda params: params["Key"].endswith(".parquet")):
        reload(misread.state, ["in/a.csv"])
    assert sorted(filter(None, (row["V"] for row in misread.query("SELECT * FROM data")))) == ["a", "a", "c"]


@both_formats
def test_a_compaction_meanwhile_brings_no_old_row_back(misread):
    misread.load({"c.csv": "id;v\n4;c\n"})
    with around_commit(misread.engine.compact):
        reload(misread.state, ["in/a.csv"])
    assert rows(misread) == [*A_MENDED, ("c.csv", "4", None)]


def test_a_compaction_that_began_before_the_reload_is_refused(misread):
    misread.load({"c.csv": "id;v\n4;c\n"})
    compactor = misread.delta()
    reload(misread.state, ["in/a.csv"])
    with pytest.raises(deltalake.exceptions.CommitFailedError):
        compactor.optimize.compact()
    assert rows(misread) == [*A_MENDED, ("c.csv", "4", None)]


@both_formats
def test_two_reloads_of_neighbours_both_land(misread):
    with around_commit(lambda: reload(misread.state, ["in/b.csv"])):
        reload(misread.state, ["in/a.csv"])
    assert rows(misread) == [*A_MENDED[:2], ("b.csv", "3", None)]


@pytest.mark.parametrize("others", [{}, {"b.csv": "id\n2\n"}])
@both_formats
def test_two_reloads_of_a_file_that_had_no_rows_add_them_once(world, others):
    world.configure(comment="1", schema="id STRING").load({"a.csv": "id\n1\n"} | others)
    assert world.file("a.csv")["rows"] == 0
    world.configure(comment="")
    with around_commit(lambda: reload(world.state, ["in/a.csv"])):
        reload(world.state, ["in/a.csv"])
    assert world.column() == ["1", "2"][: 1 + len(others)]
    assert_counts_agree(world)


@both_formats
def test_a_slow_reload_does_not_undo_one_under_newer_options(world):
    world.load({"a.csv": "id\n1\n2\n"})

    def newer():
        world.configure(comment="2")
        reload(world.state, ["in/a.csv"])

    with around_commit(newer):
        reload(world.state, ["in/a.csv"])
    assert world.column() == ["1"]
    assert_counts_agree(world)


@both_formats
def test_a_reload_that_records_late_leaves_the_later_ones_counts(world):
    world.load({"a.csv": "id\n1\n2\n3\n"})
    with around_commit(after=lambda: reload(world.configure(comment="").state, ["in/a.csv"])):
        reload(world.configure(comment="2").state, ["in/a.csv"])
    assert world.column() == ["1", "2", "3"]
    assert_counts_agree(world)


def test_a_file_that_is_moved_before_its_download_is_read_from_the_archive(misread, moto):
    misread.configure(MOVE)
    with moto.before(
        "GetObject", lambda: misread.run(clean=True), lambda params: params["Key"] == "in/a.csv"
    ):
        (result,) = reload(misread.state, ["in/a.csv"])
    assert (result.error, misread.in_source(), rows(misread)) == (None, [], A_MENDED)


@both_formats
def test_a_reload_neither_pauses_cleaning_nor_halts_loading(misread):
    reload(misread.configure(MOVE).state, ["in/"])
    assert misread.run_with_batch().record["status"] == "SUCCEEDED"
    assert (misread.in_source(), misread.status()["cleaning"]["blocked"]) == ([], None)


@both_formats
def test_a_data_file_that_is_vacuumed_before_the_commit_is_written_again(misread, moto):
    doomed = []

    def vacuum(name, params, send):
        reply = send()
        if name == "PutObject" and params["Key"].endswith(".parquet") and not doomed:
            doomed.append(params["Key"])
            misread.s3.delete_object(Bucket=BUCKET, Key=params["Key"])
        return reply

    with moto.hook(vacuum):
        reload(misread.state, ["in/a.csv"])
    assert doomed and rows(misread) == A_MENDED


def test_a_file_that_cannot_be_read_keeps_its_rows_and_stops_no_other(misread, moto):
    with moto.failing("GetObject", "InternalError", lambda params: params["Key"] == "in/b.csv"):
        first, second = reload(misread.state, ["in/"])
    assert (first.error, "InternalError" in second.error, rows(misread)) == (None, True, A_MENDED)


def test_other_bytes_in_the_archive_are_never_loaded(misread):
    misread.configure(MOVE).run(clean=True)
    marked = misread.s3.head_object(Bucket=BUCKET, Key="archive/a.csv")["Metadata"]
    misread.s3.put_object(Bucket=BUCKET, Key="archive/a.csv", Body="id;v\n8;x\n9;x\n", Metadata=marked)
    (result,) = reload(misread.state, ["in/a.csv"])
    assert ("no longer holds" in result.error, rows(misread)) == (True, OLD)


def test_rows_of_other_writers_survive_in_a_shared_data_file(misread):
    theirs = pa.table({"id_v": ["theirs"]})
    url, options = access.url(misread.spec.table), access.storage_options()
    write_deltalake(url, theirs, mode="append", schema_mode="merge", storage_options=options)
    misread.delta().optimize.compact()
    reload(misread.state, ["in/"])
    assert misread.query("SELECT id_v FROM data WHERE id_v IS NOT NULL") == [{"id_v": "theirs"}]


@both_formats
def test_partitions_with_odd_values_are_rewritten_in_place(world):
    values = ["a b", "100%", "x/y=z", "é", None]
    body = "".join(json.dumps({"id": str(n), "p": value}) + "\n" for n, value in enumerate(values))
    world.configure(partitionBy="p").load({"a.json": body, "b.json": body})
    query = "SELECT _source_file, id, p FROM data ORDER BY 1, 2"
    before = world.query(query)
    reload(world.state, ["in/a.json"])
    assert world.query(query) == before
    assert [row["p"] for row in before] == values * 2


@both_formats
def test_neighbours_with_an_older_nested_schema_keep_their_values(world):
    first = '{"id": 1, "s": {"x": 1}, "l": [{"x": 1}], "t": "2026-01-01T00:00:00.123456Z"}'
    world.configure(inferColumnTypes="true").load({"a.json": first, "b.json": first})
    world.load({"c.json": '{"id": 2, "s": {"x": 1, "y": 2}, "l": [{"y": 2}], "more": 1.5}'})
    query = "SELECT * EXCLUDE (_ingested_at) FROM data ORDER BY _source_file"
    before = world.query(query)
    reload(world.state, ["in/a.json"])
    assert world.query(query) == before
    assert before[1]["s"] == {"x": 1, "y": None}

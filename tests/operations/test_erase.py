"""Erased rows are gone from every table, stay gone, and take no other row with them."""

import re
from contextlib import suppress
from unittest.mock import patch

import pytest
from botocore.exceptions import ClientError

from tests.operations.test_dropped_columns import (
    SECRET,
    holding_secret,
    load,
    pass_the_retention,
    shorten_the_retention,
)
from tests.operations.test_reload_faults import Crash, around_commit
from tests.support import emulator, stored
from tests.support.reloading import reload
from tests.support.world import BUCKET, MOVE, World, on_both_formats
from tidyload import Client, aws
from tidyload.errors import SettingsError
from tidyload.operations.erase import rows as erasing
from tidyload.state.ledger import Kind, Ledger

PEOPLE = f"id,name\nann,Ann\nbob,{SECRET}\ncy,Cy\n"
WHERE = f"name = '{SECRET}'"
LEFT = ["ann", "cy", "dee"]


@pytest.fixture
def people(world):
    load(world, {"a.csv": PEOPLE, "b.csv": "id,name\ndee,Dee\n"})
    return world


def erase(cli, *more, where=WHERE, **how):
    return cli.json("erase", *(["--where", where] if where else []), "--yes", *more, **how)


def follow(cli, text, name, *more):
    return cli.paste(" ".join([re.search(f"`(tidyload {name} [^`]*)`", text)[1], *more]))


def recorded(world):
    entries = Ledger(world.state.stream()).entries(Kind.ERASURE)
    return [(rows.uri, rows.numbers) for entry in entries for rows in entry.erased_rows]


def test_it_shows_the_rows_and_asks_first(people, cli):
    with emulator.recording() as requests:
        shown = cli("erase", "--where", WHERE, "--remove-files", "--dry-run").out
        assert "1 row of s3://lake/in/a.csv" in cli("erase", "--where", WHERE, expect=2).err
    assert "1 row from s3://lake/table/" in shown and "It deletes 1 object" in shown
    assert "quarantined were not searched" in shown and "Maintenance removes them after 20" in shown
    assert not [name for name, _ in requests if re.match("Put|Update|Delete|.*Write", name)]
    assert "No row is left" in cli("erase", "--where", "id = 'nobody'").out
    assert len(people.column()) == 4


@on_both_formats
def test_the_rows_go_and_neither_they_nor_the_condition_are_kept(people, cli):
    people.configure(currentTable=f"s3://{BUCKET}/current/", currentKeys="id")
    rule = {"derivedFolder": f"s3://{BUCKET}/clean/", "derived.short.expect.short": "len(name) < 5"}
    people.configure(rule)
    cli("current")
    with emulator.recording() as requests:
        result = erase(cli)
    assert (result["rows"], [each["uri"] for each in result["copies"]]) == (1, ["s3://lake/in/a.csv"])
    assert (people.column(), recorded(people)) == (LEFT, [("s3://lake/in/a.csv", [2])])
    assert not any(file.position_deletes for file in people.snapshot().files())
    for table in ("current_data", "short", "short_rejected"):
        assert SECRET not in cli("query", f"FROM {table}").out
    written = {params["Key"] for name, params in requests if name == "PutObject"}
    assert SECRET not in repr(requests) and not written & set(holding_secret(people))
    assert cli.json("verify")["ok"]
    people.configure(MOVE).clean_all()
    assert people.in_source() == []


@on_both_formats
def test_after_the_retention_no_object_holds_an_erased_value(world, cli, monkeypatch):
    """The value is the greatest of its column, so it is a bound in the log."""
    world.configure(MOVE, currentTable=f"s3://{BUCKET}/current/", currentKeys="id")
    load(world, {"a.csv": PEOPLE})
    cli("current")
    world.clean_all()
    shorten_the_retention(world)
    assert [key for key in holding_secret(world, "table/") if "_delta_log" in key or "metadata/" in key]
    erase(cli, "--remove-files")
    pass_the_retention(world, monkeypatch)
    assert (holding_secret(world), world.in_source(), world.column()) == ([], [], ["ann", "cy"])


@pytest.mark.parametrize("table_kind", ["glue"])
def test_nothing_brings_them_back(people, cli):
    erase(cli)
    assert "on purpose" in cli("reload", "a.csv", "--yes", "--force", expect=1).err
    people.configure(MOVE).clean_all()
    cli("restore", "a.csv")
    load(people, {"a.csv": "id\nother\n"})
    people.lose_state()
    cli("repair", "--yes")
    load(people, {"a.csv": PEOPLE})
    assert cli.json("verify")["ok"]
    people.destroy()
    successor = World("next")
    cli("repair", "--yes", stream="next")
    load(successor, {"a.csv": "id\nthird\n"})
    load(successor, {"a.csv": PEOPLE})
    assert successor.column() == [*LEFT, "other", "third"]


@on_both_formats
def test_rows_that_a_rollback_brings_back_are_erased_again_with_no_condition(people, cli):
    erase(cli)
    people.engine.restore(1)
    assert "bob" in people.column()
    follow(cli, cli("verify", expect=1).out, "erase", "--yes")
    people.run()
    cli("clean", "--resume")
    assert (people.column(), cli.json("verify")["ok"]) == (LEFT, True)


@pytest.mark.parametrize(("moment", "then"), [("before", "repair"), ("after", "repair"), ("after", "rerun")])
def test_one_that_is_cut_short_at_its_commit_is_finished_with_no_condition(people, cli, moment, then):
    def crash():
        assert recorded(people) == [("s3://lake/in/a.csv", [2])]
        raise Crash

    with around_commit(**{moment: crash}), pytest.raises(Crash):
        Client("orders").erase(WHERE)
    if then == "repair":
        people.lose_state()
        cli("repair", "--yes")
        assert cli.json("verify")["ok"]  # The table decides whether the erasure counts.
    cli("reload", "a.csv", "--yes", expect=1)
    erase(cli, where=None)
    erase(cli)
    assert (people.column(), cli.json("verify")["ok"]) == (LEFT, True)


def test_an_erasure_does_not_cover_up_other_missing_rows(people, cli):
    people.engine.delete("id = 'ann'")
    (kept,) = erase(cli, "--remove-files", expect=1)["copies"]
    erase(cli)
    assert "1 of its 2 rows" in kept["why_kept"]
    people.configure(MOVE).clean_all()
    assert people.in_source() == ["a.csv"]


def test_two_erasures_of_one_file_at_once_are_both_counted(people, cli):
    with around_commit(lambda: Client("orders").erase("id = 'ann'")):
        Client("orders").erase(WHERE)
    assert (people.column(), cli.json("verify")["ok"]) == (["cy", "dee"], True)


def test_rows_of_a_batch_that_is_committed_and_not_yet_recorded(world, cli):
    world.upload("a.csv", PEOPLE)
    run = world.start().begin().ingest()
    with around_commit(after=lambda: Client("orders").erase(WHERE)):
        run.commit()
    run.plan().finish()
    assert (world.column(), cli.json("verify")["ok"]) == (["ann", "cy"], True)


def test_a_batch_that_has_read_the_same_bytes_again_does_not_bring_them_back(people, cli):
    load(people, {"a.csv": "id\nother\n"})
    people.upload("a.csv", PEOPLE)
    run = people.start().begin().ingest()
    erase(cli)
    run.commit().plan().load_all().finish()
    assert people.column() == [*LEFT, "other"]


def test_row_numbers_are_not_applied_to_another_reading_of_the_file(people, cli):
    """A reload lands between the erasure's entry and its commit, and the erasure dies."""
    people.configure(comment="a")

    def erase_and_die():
        with patch.object(type(people.snapshot()), "commit", side_effect=Crash), suppress(Crash):
            Client("orders").erase(WHERE)

    with around_commit(erase_and_die):
        reload(people.state, ["in/a.csv"])
    assert erase(cli, where=None, expect=1)["needs_condition"] == ["s3://lake/in/a.csv"]
    assert people.column() == ["bob", "cy", "dee"]
    erase(cli)
    assert (people.column(), cli.json("verify")["ok"]) == (["cy", "dee"], True)


def test_a_file_whose_reload_died_after_its_commit_gets_its_true_count(people, cli):
    people.configure(comment="a")
    with emulator.failing("UpdateItem", "AccessDeniedException"), pytest.raises(Exception, match="Denied"):
        reload(people.state, ["in/a.csv"])
    erase(cli)
    assert (people.column(), cli.json("verify")["ok"]) == (["cy", "dee"], True)


def test_a_mistaken_erasure_can_be_taken_back(people, cli):
    erase(cli)
    cli("verify", "a.csv", "--accept-deleted-rows", "--undo", "--yes")
    cli("reload", "a.csv", "--yes")
    assert erase(cli, "--remove-files", where="id = 'dee'")["removed"] == ["s3://lake/in/b.csv"]
    assert people.column() == ["ann", "bob", "cy"]


@pytest.mark.parametrize("table_kind", ["glue"])
def test_a_data_file_in_which_the_row_is_only_hidden_is_rewritten(people, cli):
    people.engine.delete("id = 'bob'")
    result = erase(cli, expect=1)  # A reload would bring the row back.
    assert (result["data_files"], result["needs_condition"]) == (1, ["s3://lake/in/a.csv"])
    assert people.column() == LEFT
    assert not {uri.removeprefix("s3://lake/") for uri in people.engine.data_files()} & {
        *holding_secret(people)
    }


def test_a_table_that_several_streams_and_engines_have_written(people, cli):
    other, gone = World("other", source="other/"), World("gone", source="gone/")
    load(other, {"a.csv": PEOPLE})
    load(gone, {"a.csv": PEOPLE})
    gone.destroy()
    people.engine.write(["bob"])
    result = erase(cli, where="id = 'bob'")
    assert (result["rows"], len(result["copies"]), "bob" in people.column()) == (4, 3, False)
    World("heir", source="gone/")
    cli("repair", "--yes", stream="heir")
    for stream in ("orders", "other", "heir"):
        assert cli.json("verify", stream=stream)["ok"]
        cli("reload", "a.csv", "--yes", expect=1, stream=stream)


def test_rows_that_format_1_left_without_numbers(world, cli):
    stored.restore(world, "format_1")
    assert stored.upgrade(world.configure())
    before = world.column()
    result = erase(cli, where=f"id = '{before[0]}'")
    assert (result["rows"], world.column()) == (1, before[1:])
    world.engine.restore(1)
    assert erase(cli, where=None, expect=1)["needs_condition"] == [result["files"][0]["path"]]
    erase(cli, where=f"id = '{before[0]}'")
    assert (erase(cli, where=None)["needs_condition"], world.column()) == ([], before[1:])


def test_many_rows_go_to_the_ledger_in_pages(world, cli, monkeypatch):
    monkeypatch.setattr(erasing, "NUMBERS_PER_OBJECT", 10)
    load(
        world.configure(partitionBy="k"),
        {"a.csv": "id,k\n" + "".join(f"{n},{n % 3}\n" for n in range(1, 51))},
    )
    assert erase(cli, where="id::INT % 2 = 0")["rows"] == 25
    assert sorted(n for _, numbers in recorded(world) for n in numbers) == list(range(2, 51, 2))
    assert (len(recorded(world)) > 2, len(world.column()), cli.json("verify")["ok"]) == (True, 25, True)


def test_a_condition_that_is_no_plain_test_of_a_row_changes_nothing(people):
    mistakes = {
        " ": "empty",
        "name": "true or false",
        "nmae = 'x'": "no column nmae",
        'name = "Ann"': "single quotes",
        "true) OR (true": "not valid",
        "true; DROP TABLE found": "not valid",
        "random() < 2": "random",
        "id IN (SELECT 'ann')": "subquery",
        "COLUMNS(*) IS NULL": "name its columns",
        "id = 5": "no row was erased",
    }
    for where, message in mistakes.items():
        with pytest.raises(SettingsError, match=message):
            Client("orders").erase(where)
    assert (len(people.column()), recorded(people)) == (4, [])


def test_rescued_values_and_comments_can_be_in_the_condition(world, cli):
    load(world.configure(schemaHints="n INT"), {"a.csv": "id,n\nann,1\nbob,x\n"})
    erase(cli, where="rescued('n') = 'x' -- ticket 7")
    assert world.column() == ["ann"]


def test_each_table_of_a_stream_or_only_one(world, cli):
    shop = World("shop", "shop-in/", "shop/{table}/", {"pathPattern": "{table}/*"})
    for path, body in {"a/1.csv": PEOPLE, "b/1.csv": PEOPLE, "c/1.csv": "id\nbob\n"}.items():
        shop.upload(path, body)
    shop.run_tables()
    assert "side of OR" in cli("erase", "--where", f"id = 'x' OR {WHERE}", stream="shop", expect=2).err
    assert erase(cli, where="id = 'ann'", stream="shop/a")["rows"] == 1
    said = cli("erase", "--where", WHERE, "--remove-files", "--yes", stream="shop").out
    assert "Not searched: c." in said and "1 row from s3://lake/shop/b/" in said
    assert [shop.of_table(name).column() for name in "abc"] == [["cy"], ["ann", "cy"], ["bob"]]
    assert (shop.in_source(), cli.json("verify", stream="shop")["ok"]) == (["c/1.csv"], True)


def test_a_table_that_a_restored_state_lacks_is_not_passed_over(world, cli):
    shop = World("shop", "shop-in/", "shop/{table}/", {"pathPattern": "{table}/*"})
    shop.upload("a/1.csv", PEOPLE)
    shop.run_tables()
    roll_back = shop.back_up_state()
    shop.upload("b/1.csv", PEOPLE)
    shop.run_tables()
    roll_back()
    assert "lacks 1 table" in cli("alter", "--drop", "name", "--yes", stream="shop", expect=1).err
    follow(cli, cli("erase", "--where", WHERE, "--yes", stream="shop", expect=1).err, "repair", "--yes")
    assert erase(cli, stream="shop")["rows"] == 2


# --remove-files


def versions(world):
    return [
        each["Key"]
        for each in world.s3.list_object_versions(Bucket=BUCKET)["Versions"]
        if ".csv" in each["Key"]
    ]


def test_every_copy_and_version_of_the_loaded_bytes_goes_and_no_other(versioned, people, cli):
    people.configure(MOVE).clean_all()
    load(people, {"a.csv": "id\nother\n", "c.csv": "id\nolder\n"})
    load(people.configure(cleanSource="OFF"), {"c.csv": PEOPLE})
    follow(cli, cli("erase", "--where", WHERE, "--yes").out, "erase", "--yes")
    assert versions(people) == ["archive/b.csv", "in/a.csv", "in/b.csv", "in/c.csv"]
    assert (people.in_source(), people.body("in/a.csv")) == (["a.csv"], b"id\nother\n")
    assert cli.json("verify")["ok"]
    people.lose_state()
    cli("repair", "--yes")
    assert cli.json("verify")["ok"]


def test_a_copy_in_an_earlier_archive_goes_too(people, cli):
    people.configure(MOVE).clean_all()
    load(people.configure({"cleanSource.moveDestination": f"s3://{BUCKET}/later/"}), {"a.csv": PEOPLE})
    with emulator.failing("HeadObject", "403", lambda params: params["Key"] == "archive/a.csv"):
        (kept,) = erase(cli, "--remove-files", expect=1)["copies"]
    assert (kept["uri"], people.in_source()) == ("s3://lake/archive/a.csv", [])
    erase(cli, "--remove-files", where=None)
    assert people.archived() == ["b.csv"]


def test_a_file_whose_rows_were_lost_is_named_until_it_can_be_searched(world, cli):
    load(world, {"a.csv": PEOPLE})
    emulator.remove(*world.engine.data_files())
    cli("repair", "--yes")
    (kept,) = erase(cli, "--remove-files", expect=1)["copies"]
    assert (kept["uri"], "not searched" in kept["why_kept"]) == ("s3://lake/in/a.csv", True)
    cli("reload", "a.csv", "--yes")
    erase(cli, "--remove-files")
    assert (world.column(), world.in_source()) == (["ann", "cy"], [])


def test_it_fails_while_a_reload_could_bring_rows_that_it_has_not_searched(people, cli):
    people.engine.delete()
    assert erase(cli, expect=1)["needs_condition"] == ["s3://lake/in/a.csv", "s3://lake/in/b.csv"]
    assert "a.csv  It was not searched" in cli("erase", "--where", WHERE, expect=1).out


@pytest.mark.parametrize("how", ["accepted", "ledger lost", "ledger and state lost"])
def test_a_file_with_deleted_rows_that_the_ledger_does_not_number_is_named(people, cli, how):
    if how == "accepted":
        people.engine.delete("id = 'bob'")
        cli("verify", "--accept-deleted-rows", "--yes")
    else:
        erase(cli)
        people.drop(Ledger(people.state.stream()).folder.location.prefix)
    if how == "ledger and state lost":
        people.lose_state()
        cli("repair", "--yes")
    kept = erase(cli, "--remove-files", where=None, expect=1)["copies"][0]
    assert (kept["uri"], "not searched" in kept["why_kept"]) == ("s3://lake/in/a.csv", True)


def test_a_new_upload_in_its_place_is_not_deleted(people, cli):
    with emulator.before("DeleteObject", lambda: people.put("a.csv", "id\nnew\n")):
        erase(cli, "--remove-files")
    assert people.body("in/a.csv") == b"id\nnew\n"


@pytest.mark.parametrize("why", ["paused", "held", "could not be deleted"])
def test_a_copy_that_stays_is_named_with_the_reason(people, cli, why):
    if why != "could not be deleted":
        cli("clean", "--pause") if why == "paused" else cli("restore", "a.csv")
    with emulator.failing("DeleteObject", "AccessDenied", lambda _: why == "could not be deleted"):
        (kept,) = erase(cli, "--remove-files", expect=1)["copies"]
    assert (why in kept["why_kept"], people.in_source()) == (True, ["a.csv", "b.csv"])


def test_a_file_that_another_stream_wants_stays_until_it_is_erased_there(people, cli):
    other = World("other", table="other/")
    assert "has not loaded it" in erase(cli, "--remove-files", expect=1)["copies"][0]["why_kept"]
    other.backfill()
    other.run()
    assert "Erase there first" in erase(cli, "--remove-files", expect=1)["copies"][0]["why_kept"]
    assert erase(cli, "--remove-files", stream="other")["removed"] == ["s3://lake/in/a.csv"]
    assert [cli.json("verify", stream=name)["ok"] for name in ("orders", "other")] == [True, True]


def test_a_copy_that_a_cleaner_may_yet_make_is_not_passed_over(people, cli):
    people.configure(MOVE).run()
    results = []
    with emulator.before(
        "CopyObject",
        lambda: results.append(Client("orders").erase(WHERE, remove_files=True)),
        lambda params: params["Key"] == "archive/a.csv",
    ):
        people.run(clean=True)
    assert "may be archiving" in results[0].copies[0].why_kept
    erase(cli, "--remove-files", where=None)
    assert (people.in_source(), people.archived(), cli.json("verify")["ok"]) == ([], ["b.csv"], True)


def test_a_removal_that_is_cut_short_is_recorded_by_the_next(people, cli):
    people.configure(MOVE).clean_all()
    erase(cli)
    assert "Add --yes" in cli("erase", "--remove-files", expect=2).err
    with emulator.failing("PutObject", "AccessDenied"), pytest.raises(ClientError):
        Client("orders").erase(remove_files=True)
    erase(cli, "--remove-files", where=None)
    assert (people.archived(), cli.json("verify")["ok"]) == (["b.csv"], True)


def test_an_archived_copy_that_was_edited_by_hand_is_left_and_can_be_accepted(people, cli):
    people.configure(MOVE).clean_all()
    aws.s3().put_object(Bucket=BUCKET, Key="archive/a.csv", Body="id,name\nann,Ann\ncy,Cy\n")
    (kept,) = erase(cli, "--remove-files", expect=1)["copies"]
    assert "--accept-removed" in cli("verify", expect=1).err
    follow(cli, kept["why_kept"], "verify")
    people.lose_state()
    cli("repair", "--yes")
    erase(cli, "--remove-files", where=None)
    assert (people.archived(), cli.json("verify")["ok"]) == (["a.csv", "b.csv"], True)

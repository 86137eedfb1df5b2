"""Rows that people delete on purpose stay deleted, and their files can be cleaned."""

from unittest.mock import patch

import pytest

from tests.support.world import BUCKET, MOVE, on_both_formats
from tidyload.table.delta.snapshot import DeltaSnapshot

PEOPLE = "id\nann\nbob\ncy\n"


@pytest.fixture
def erased(world):
    world.load({"a.csv": PEOPLE, "b.csv": "id\ndee\n"})
    world.engine.delete("id = 'bob'")
    return world


def accept(cli, *more, **how):
    return cli.json("verify", "--accept-deleted-rows", "--yes", *more, **how)


def test_both_ways_are_offered_and_the_counts_are_true(erased, cli):
    advice = cli("verify", expect=1).err
    assert "reload orders URI" in advice and "--accept-deleted-rows" in advice
    asked = cli("reload", "a.csv", expect=2).err
    assert "replaces 2 rows" in asked and "brings back 1 row" in asked
    assert "Add --yes" in cli("verify", "--accept-deleted-rows", expect=2).err
    result = cli.json("reload", "a.csv", "--yes")
    assert (result["old_rows"], result["rows"]) == (2, 3)


@on_both_formats
def test_an_acceptance_lists_the_copies_and_lets_the_file_be_cleaned(erased, cli):
    erased.configure(MOVE).clean_all()
    assert erased.in_source() == ["a.csv"]
    (file,) = accept(cli)["files"]
    assert (file["rows"], file["rows_left"], file["copies"]) == (3, 2, ["s3://lake/in/a.csv"])
    assert (cli.json("verify")["ok"], erased.status()["cleaning"]["unproven"]) == (True, 0)
    erased.run_with_batch()
    erased.engine.delete("id = 'dee'")
    assert erased.in_source() == []
    assert "s3://lake/archive/b.csv" in cli("verify", "--accept-deleted-rows", "b.csv", "--yes").out


@on_both_formats
def test_neither_a_reload_nor_the_same_bytes_bring_the_rows_back(erased, cli):
    accept(cli)
    assert "on purpose" in cli("reload", "a.csv", "--yes", expect=1).err
    erased.call("discover", erased.put_in_parts("a.csv", PEOPLE))
    erased.run()
    erased.load({"a.csv": "id\nother\n"})
    erased.load({"a.csv": PEOPLE})
    erased.configure(MOVE).clean_all()
    assert (erased.column(), erased.in_source()) == (["ann", "cy", "dee", "other"], [])


@pytest.mark.parametrize("left", [["ann", "cy", "dee"], ["dee"]])
@on_both_formats
def test_a_repair_of_lost_state_does_not_bring_them_back(erased, cli, left):
    erased.engine.keep_only(left)
    accept(cli)
    erased.drop(erased.state.stream().work.location.prefix)
    erased.configure(MOVE).lose_state()
    assert cli.json("repair", "--yes")["mismatched"] == []
    erased.backfill()
    erased.clean_all()
    cli("reload", "a.csv", "--yes", expect=1)
    assert (erased.column(), erased.in_source(), cli.json("verify")["ok"]) == (left, [], True)


def test_a_further_loss_blocks_cleaning_again(erased, cli):
    accept(cli)
    erased.engine.delete("id = 'ann'")
    erased.configure(MOVE).clean_all()
    assert (erased.in_source(), "1 of its 2 rows" in erased.file("a.csv")["error"]) == (["a.csv"], True)


def test_an_acceptance_can_be_taken_back(erased, cli):
    accept(cli)
    assert accept(cli, "a.csv", "--undo")["undone"] == 1
    erased.configure(MOVE).clean_all()
    assert erased.in_source() == ["a.csv"]
    cli("reload", "a.csv", "--yes")
    assert "bob" in erased.column()


@pytest.mark.parametrize("loss", ["data file", "dropped", "dropped and resumed"])
@on_both_formats
def test_a_loss_that_no_delete_explains_is_refused(erased, cli, loss):
    if loss == "data file":
        erased.s3.delete_object(Bucket=BUCKET, Key=erased.engine.data_files()[0].split("/", 3)[3])
    else:
        erased.drop_table()
        erased.run()
    if loss == "dropped and resumed":
        cli("clean", "--resume")
        erased.load({"c.csv": "id\neve\n"})
    message = "The table was dropped" if loss == "dropped" else "That is a loss, not a deletion"
    assert message in cli("verify", "--accept-deleted-rows", "--yes", expect=1).err
    erased.configure(MOVE).clean_all()
    assert erased.in_source() == ["a.csv", "b.csv"]


def test_a_reload_that_is_about_to_commit_does_not_undo_an_acceptance(erased, cli):
    from tests.support.reloading import reload

    real, todo = DeltaSnapshot.commit, [lambda: accept(cli)]

    def commit(*arguments):
        if todo:
            todo.pop()()
        real(*arguments)

    with patch.object(DeltaSnapshot, "commit", commit):
        (result,) = reload(erased.state, ["in/a.csv"])
    assert ("on purpose" in result.error, "bob" in erased.column()) == (True, False)


def test_a_table_that_allows_deletion_vectors_is_proved_and_reloaded_while_it_has_none(erased, cli):
    erased.delta().alter.set_table_properties({"delta.enableDeletionVectors": "true"})
    erased.load({"c.csv": "id\neve\n"})
    erased.configure(MOVE).clean_all()
    assert (erased.in_source(), erased.column()) == (["a.csv"], ["ann", "cy", "dee", "eve"])
    cli("reload", "a.csv", "--yes")
    assert erased.column() == ["ann", "bob", "cy", "dee", "eve"]

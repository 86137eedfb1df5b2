"""Quarantined files are grouped by cause, and a group's command lets exactly its files load."""

import random
import shlex

import pytest

from tests.support.reloading import reload
from tests.support.world import DELETE
from tidyload.config.globs import parse_glob
from tidyload.operations.inspect import causes
from tidyload.operations.inspect.status import status
from tidyload_cli import status_screen

CAFE = "id,name\n{},Café\n"
DMS = {"preset": "dms", "schema": "id INT, city STRING"}


def groups(world):
    return status(world.state, world.state.stream()).quarantined_by_cause


def follow(world, command, value=""):
    """Does what `deploy` does: sets the options, and lists the source."""
    words = shlex.split(command)
    assert words[:3] == ["tidyload", "deploy", world.name]
    assert set(words[3::2]) == {"-o"}
    world.configure(dict(word.replace("=VALUE", f"={value}").split("=", 1) for word in words[4::2]))
    world.backfill()
    world.run()


def put_all(world, files):
    for path, body in files.items():
        world.put(path, body)
    world.backfill()
    world.run()


def test_250_files_with_one_cause_are_one_line_whose_command_loads_them_all(world, moto):
    files = {f"legacy/shop {n % 5}/{n}.csv": CAFE.format(n).encode("cp1252") for n in range(250)}
    put_all(world, files | {"new/a.csv": CAFE.format(250), "a.csv.gz": "not gzip"})
    with moto.recording() as requests:
        encoding, damaged = groups(world)
    assert len(requests) < 30
    assert (encoding.cause, encoding.files, damaged.cause, damaged.command) == (
        "encoding",
        250,
        "damaged",
        None,
    )
    assert encoding.command == "tidyload deploy orders -o 'encoding[legacy/shop *.csv]=windows-1252'"
    lines = status_screen.describe(status(world.state, world.state.stream()))
    assert sum(text.startswith("250 files in another encoding") for _, text in lines) == 1
    follow(world, dict(lines)["To load them"])
    assert (world.column("name"), [each.cause for each in groups(world)]) == (["Café"] * 251, ["damaged"])


def test_the_command_outranks_earlier_options_and_leaves_other_files_alone(world):
    world.configure({"encoding[{a-*,b-*,c-*,d-*,e-*}.csv]": "utf-8"})
    bad = {f"a-{n}.csv": CAFE.format(n).encode("cp1252") for n in (10, 11, 12, 21, 22)}
    put_all(world, bad | {"a-20.csv": CAFE.format(20), "a-30.csv": CAFE.format(30).encode("utf-16-le")})
    (group,) = groups(world)
    follow(world, group.command)
    assert (world.column("name"), groups(world)) == (["Café"] * 7, [])
    assert world.spec.reading_for("a-20.csv").encoding == "utf-8"


def test_only_so_many_files_are_read_and_the_rest_do_not_narrow_the_glob(world, monkeypatch):
    monkeypatch.setattr(causes, "MAX_FILES", 5)
    put_all(world, {f"old/{name}.csv": CAFE.format(1).encode("cp1252") for name in "abcdefgh"})
    (group,) = groups(world)
    assert (group.files, "[old/*.csv]" in group.command) == (5, True)


@pytest.mark.parametrize("count", [2, 20, 600])
@pytest.mark.parametrize("is_listed", [True, False])
def test_a_groups_globs_match_its_paths_and_no_others(count, is_listed):
    chance = random.Random(count)
    names = {"".join(chance.choices("ab/*[]? é", k=chance.randint(1, 6))) for _ in range(2 * count)}
    every = sorted(f"day=1,{{x}}/{name}.csv" for name in names)
    paths = set(chance.sample(every, len(every) // 2))
    globs = [parse_glob(glob) for glob in causes._globs(paths, set(every) - paths if is_listed else None)]
    assert {path for path in every if any(glob.match(path) for glob in globs)} == paths


def test_a_header_alone_is_cleaned_only_once_the_table_confirms_it(world):
    world.configure(DELETE)
    put_all(world, {"empty.csv": "id,name\n", "row.csv": "Ann,Rome\n", "rows.csv": "id,name\x021,Ann\x02"})
    world.clean_all()
    assert world.in_source() == ["empty.csv", "row.csv", "rows.csv"]
    follow(world, groups(world)[0].command)
    world.backfill()
    world.clean_all()
    assert (world.in_source(), world.column("name")) == (["row.csv"], ["Ann"])
    assert [group.cause for group in groups(world)] == ["header"]


@pytest.mark.parametrize("operation", ["", "I,"])
def test_a_dms_table_that_gains_and_loses_columns_loads_by_following_the_advice(world, operation):
    world.configure(DMS)
    put_all(world, {"LOAD00000001.csv": f"{operation}1,Rome\n", "20260301-1.csv": "I,2,Oslo\n"})
    for day, row, columns in [
        ("20260302", "I,3,gold,Bern", "id INT, tier STRING, city STRING"),
        ("20260303", "I,4", "id INT"),
    ]:
        put_all(world, {f"{day}-{number}.csv": f"{row}\n" for number in range(4)})
        (group,) = groups(world)
        assert (group.cause, group.files, "schema[GLOB]" in group.error) == ("column_positions", 4, True)
        follow(world, group.command, columns)
    world.configure({"schema": "id INT", "schema[{LOAD,20260301}*]": DMS["schema"]})
    put_all(world, {"20260304-1.csv": "D,5\n"})
    assert [each.error for each in reload(world.state, ["in/"])] == [None] * 11
    rows = world.query("select distinct id, city, tier, _rescued_data from data order by id")
    assert [tuple(row.values()) for row in rows] == [
        (1, "Rome", None, None),
        (2, "Oslo", None, None),
        (3, "Bern", "gold", None),
        (4, None, None, None),
        (5, None, None, None),
    ]
    assert groups(world) == []

import pytest

from tidyload.config.globs import literal_glob
from tidyload.config.options import spellings
from tidyload.config.parameters import from_parameters, to_parameters
from tidyload.config.read_options import ReadOptions
from tidyload.config.spec import documented_names, parse_spec
from tidyload.errors import FileFault, SettingsError
from tidyload.schema import ddl

VALUES = {
    "lineSep": "~",
    "dropColumns": "email",
    "format": "csv",
    "schema": "a INT",
    "schemaHints": "a INT",
    "inferColumnTypes": "true",
    "schemaEvolutionMode": "rescue",
    "partitionColumns": "day",
    "sep": ";",
    "header": "false",
    "quote": "'",
    "escape": "\\",
    "comment": "#",
    "skipRows": "1",
    "nullValue": "NA",
    "encoding": "cp1252",
    "dateFormat": "dd/MM/yyyy",
    "timestampFormat": "epochMillis",
    "locale": "de",
    "rowTag": "row",
    "sheet": "2",
    "recordPath": "data",
    "renameColumns": "a:b",
    "plainNames": "true",
    "dropRowsWhen": "kind=test",
    "pathPattern": "Legacy/{year}/*",
    "skipFooter": "1",
    "timeZone": "Europe/Berlin",
    "parentColumns": "true",
    "linePattern": "(?P<line>.*)",
    "dmsFile": "changes",
    "requiredColumns": "id",
}

NEEDED = {"parentColumns": {"recordPath": "data"}, "linePattern": {"format": "text"}}


def spec(options):
    return parse_spec("s3://lake/in", "s3://lake/table", options)


@pytest.mark.parametrize("name", sorted(set(spellings(ReadOptions).values())))
def test_every_reading_option_takes_a_glob_and_survives_the_templates_parameters(name):
    options = {name: VALUES[name]} | NEEDED.get(name, {})
    parsed = spec({f"{option}[Legacy/*]": value for option, value in options.items()})
    deployed = from_parameters(to_parameters(parsed))
    assert deployed == parsed
    assert deployed.reading_for("Legacy/2024/a.csv") == spec(options).reading
    assert deployed.reading_for("legacy/a.csv") == ReadOptions()


def test_the_longest_matching_glob_wins_for_each_option():
    parsed = spec({"sep[a/b/*]": "|", "sep[a/*]": ";", "sep": ",", "cloudFiles.CHARSET[*.txt]": "cp1252"})
    found = [parsed.reading_for(path) for path in ["a/b/c.txt", "a/c.csv", "c.txt"]]
    assert [(each.sep, each.encoding) for each in found] == [("|", "cp1252"), (";", None), (",", "cp1252")]


def test_an_empty_value_removes_the_option():
    updated = spec(spec({"encoding[a/*]": "cp1252"}).given | documented_names({"Charset[a/*]": ""}))
    assert updated == spec({})


def test_an_empty_quote_turns_quoting_off_as_it_does_without_a_glob():
    assert spec({"quote[a/*]": ""}).reading_for("a/b.tsv").quote == ""
    assert spec({"quote[a/*]": "default"}) == spec({})


def test_a_change_to_the_options_of_a_path_is_a_change_in_reading():
    assert not spec({"sep[a/*]": ";"}).reads_like(spec({}))
    assert spec({"sep[a/*]": ";", "trigger": "manual"}).reads_like(spec({"delimiter[a/*]": ";"}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"encoding[a/*]": "klingon"}, r"\[a/\*\].*windows-1252"),
        ({"encodng[a/*]": "cp1252"}, "Did you mean encoding"),
        ({"cleanSource[a/*]": "DELETE"}, "whole stream"),
        ({"encoding[a/*": "cp1252"}, "closing bracket"),
        ({"encoding[]": "cp1252"}, "below the source"),
        ({"encoding[s3://lake/in/*]": "cp1252"}, "below the source"),
        ({"encoding[a/]": "cp1252"}, r"use \[a/\*\]"),
        ({"encoding[{a,b]": "cp1252"}, "braces"),
        ({"sep": ";", "quote[a/*]": ";"}, "sep and quote"),
        ({"schemaHints[a/*]": "n INT", "schemaHints[b/*]": "n DATE"}, "INT to DATE"),
    ],
)
def test_a_wrong_option_is_refused_at_deploy(options, message):
    with pytest.raises(SettingsError, match=message):
        spec(options)


def test_a_type_for_some_paths_must_fit_the_table():
    with pytest.raises(SettingsError, match="STRING to INT"):
        spec({"schemaHints[a/*]": "n INT"}).check_columns(ddl.parse("n STRING"))


def test_a_glob_that_drops_more_declares_no_column_that_the_stream_drops():
    parsed = spec({"schemaHints": "id INT, ssn INT", "dropColumns": "ssn", "dropColumns[a/*]": "email"})
    assert [each.declared for each in parsed.readings] == [ddl.parse("id INT")] * 2


def test_globs_that_conflict_only_where_they_overlap_refuse_only_such_a_file():
    parsed = spec({"sep[a/*]": "|", "quote[*.txt]": "|"})
    assert parsed.reading_for("a/b.csv").sep == "|"
    with pytest.raises(FileFault, match="sep and quote"):
        parsed.reading_for("a/b.txt")


@pytest.mark.parametrize("path", ["a b/c.csv", "day=1/[x]*?.csv", "{a,b}\\c\n.csv", "/it's $(x).csv", "a]"])
def test_the_literal_glob_of_a_path_matches_it(path):
    parsed = spec({f"sep[{literal_glob(path)}]": ";"})
    assert (parsed.reading_for(path).sep, parsed.reading_for(f"x{path}").sep) == (";", None)

"""`plan` and `apply`: what a file of streams means, and what is refused before anything changes."""

import json
from contextlib import nullcontext

import jsonschema
import pytest
import yaml

from tests.support.world import DELETE
from tidyload import aws
from tidyload.deploy import application, building, planning, rollout, sam, streams_file, streams_schema
from tidyload_cli.commands import deploy

EXAMPLES = application.ROOT / "examples"
ORDERS = """\
streams:
  orders:
    source: s3://lake/in/
    table: s3://lake/table/
    options:
      trigger: manual
"""
CLICKS = """\
  clicks:
    source: s3://lake/clicks/
    table: s3://lake/clicks-table/
"""


@pytest.fixture
def saved(tmp_path):
    def save(text):
        (path := tmp_path / "streams.yaml").write_text(text)
        return path

    return save


@pytest.fixture
def applied(world, monkeypatch):
    """The stream has a stack of this release. Holds the proposals that are carried out."""
    body = {
        "Parameters": {"Release": {"Type": "String"}},
        "Resources": {"Topic": {"Type": "AWS::SNS::Topic"}},
    }
    release = [{"ParameterKey": "Release", "ParameterValue": application.release()}]
    aws.cloudformation().create_stack(
        StackName="tidyload-orders", TemplateBody=json.dumps(body), Parameters=release
    )
    done = []
    monkeypatch.setattr(deploy, "carry_out", lambda proposals, sandbox: done.extend(proposals))
    return done


def read(path):
    errors = streams_file.Errors()
    declared = streams_file.read(path, errors)
    errors.raise_any()
    return declared


def test_values_are_text_and_a_stream_overrides_the_defaults_in_any_spelling(saved):
    text = "defaults: &all\n  cleanSource: MOVE\n  nullValue: 007\n  header: no\n" + ORDERS
    text += "      cloudFiles.cleansource: OFF\n      tags: {team: data, cost: 010}\n"
    (orders,) = read(saved(text.replace("header: no", "sep: ~")))
    assert orders.options == {
        "cleanSource": "OFF",
        "nullValue": "007",
        "sep": "~",
        "trigger": "manual",
        "tags": "team=data,cost=010",
    }


def test_yaml_merge_keys_share_options(saved):
    text = ORDERS.replace("options:", "options: &base") + CLICKS + "    options: {<<: *base, format: json}\n"
    assert read(saved(text))[1].options == {"trigger": "manual", "format": "json"}


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("      cleanSorce: MOVE\n", "line 7, stream orders: Unknown option"),
        ("      batchDelay: soon\n", "line 7, stream orders: batchDelay='soon'"),
        ("      trigger: events\n", "line 7, stream orders: trigger is here twice"),
        ("      tags: aws:x=1\n", "line 7, stream orders: The tag"),
        ("      schemaHints: {a,b}\n", "line 7, stream orders: schemaHints must be one value"),
        ("      pathGlobFilter: *.csv\n", "line 7: This is not YAML"),
        ("    tabel: x\n", "line 7, stream orders: Unknown key 'tabel'. Did you mean table?"),
        ("  clicks:\n    source: s3://lake/c/\n", "line 7, stream clicks: It needs a table"),
        (CLICKS.replace("s3://lake/clicks/", "clicks"), "line 8, stream clicks: source='clicks'"),
        (CLICKS.replace("s3://lake/clicks-", "s3://nowhere/"), "line 7, stream clicks: The bucket nowhere"),
        (
            CLICKS + "  views:\n    source: s3://lake/clicks-table/\n    table: s3://lake/v/\n",
            "line 10, stream views: The source s3://lake/clicks-table/ overlaps the table of",
        ),
    ],
)
def test_an_error_names_the_stream_and_the_line_and_nothing_is_deployed(
    applied, command, saved, more, message
):
    assert message in command("apply", saved(ORDERS + more), "--yes", expect=2).err
    assert applied == []


def test_an_option_that_is_taken_out_returns_to_its_default(world, applied, command, saved):
    assert "No changes" in command("plan", saved(ORDERS)).out
    world.configure(DELETE)
    assert "cleanSource: DELETE -> (default)" in command("plan", saved(ORDERS), expect=1).out
    command("apply", saved(ORDERS))
    assert [each.spec.clean_source for each in applied] == ["OFF"]


def test_apply_asks_once_before_more_cleaning_and_deploys_cleaning_streams_last(applied, command, saved):
    path = saved(ORDERS + "      cleanSource: DELETE\n" + CLICKS)
    assert "--yes" in command("apply", path, expect=2).err and applied == []
    command("apply", path, "--yes")
    assert [each.name for each in applied] == ["clicks", "orders"]


def test_streams_of_one_file_that_clean_one_source_are_warned_of(world, saved):
    text = "defaults: {cleanSource: DELETE}\n" + ORDERS + CLICKS.replace("lake/clicks/", "lake/in/clicks/")
    orders, clicks = planning.plan(saved(text), sandbox=False, report=nullcontext)
    assert orders.warnings == []
    assert clicks.warnings == [
        "The stream orders also cleans s3://lake/in/. A file that both streams want is never cleaned."
    ]


def test_other_code_is_a_change(applied, command, saved, monkeypatch):
    monkeypatch.setattr(application, "release", lambda: "9.9.9")
    assert "code changes to tidyload 9.9.9" in command("plan", saved(ORDERS), expect=1).out


def test_streams_share_one_build_and_each_has_its_tags(world, saved, monkeypatch):
    builds, commands = [], []
    monkeypatch.setattr(building, "build", lambda folder, _: builds.append(folder) or folder)
    monkeypatch.setattr(sam, "run", lambda arguments, *_: commands.append(arguments) or True)
    path = saved("defaults: {tags: {team: big data}}\n" + ORDERS + CLICKS)
    with rollout.target(is_sandbox=False, log=nullcontext) as target:
        for proposal in planning.plan(path, sandbox=False, report=nullcontext):
            target.deploy_stack(proposal.name, proposal.spec)
    assert (len(builds), [each[-2:] for each in commands]) == (1, [["--tags", '"team"="big data"']] * 2)


def test_the_schema_takes_the_example_and_refuses_what_the_command_refuses():
    validator = jsonschema.Draft7Validator(streams_schema.schema())
    validator.check_schema(validator.schema)
    assert read(EXAMPLES / "streams.yaml")
    assert validator.is_valid(yaml.safe_load((EXAMPLES / "streams.yaml").read_text()))
    for line in (
        "cleanSource: OFF",
        "encoding[old/*]: cp1252",
        "cloudFiles.format: csv",
        "ingestMemory: 2048",
    ):
        assert validator.is_valid(yaml.safe_load(f"{ORDERS}      {line}")), line
    for line in (
        "cleanSorce: MOVE",
        "cleanSource: KEEP",
        "trigger[a]: manual",
        "ingestMemory: 1",
        "tracing: 2",
    ):
        assert not validator.is_valid(yaml.safe_load(f"{ORDERS}      {line}")), line


def test_the_published_schema_is_current():
    assert json.loads((EXAMPLES / "streams.schema.json").read_text()) == streams_schema.schema(), (
        "run `make schema`"
    )

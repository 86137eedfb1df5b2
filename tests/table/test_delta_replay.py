"""tidyload reads a Delta log itself. It must find what deltalake finds, in each form of the log."""

import io
import json
import math
import random
import uuid
from urllib.parse import unquote

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import pytest
from deltalake import CommitProperties, TableFeatures, Transaction, write_deltalake

from tests.support.world import BUCKET
from tests.table.test_delta_log import key, read, write
from tests.table.test_table_features import delete_first_row_by_vector
from tidyload.aws import objects
from tidyload.errors import TableError
from tidyload.table.delta import access

LOG = "table/_delta_log/"
CITIES = ["Oslo", "São Paulo+1:", "100%", "a/b=c", None]


def theirs_appends(world, rows, job="job", number=0, mode="append"):
    write_deltalake(
        access.url(world.spec.table),
        pa.table(rows, pa.schema([(name, pa.string()) for name in rows])),
        mode=mode,
        schema_mode="merge",
        partition_by=["City"],
        storage_options=access.storage_options(),
        commit_properties=CommitProperties(app_transactions=[Transaction(job, number)]),
    )


def ours(snapshot):
    files = {(file.path, file.size, file.rows, *file.partition) for file in snapshot.files()}
    jobs = [snapshot.transaction_version(job) for job in ("job", "other")]
    return snapshot.id, snapshot.version, [each.name for each in snapshot.columns], jobs, files


def theirs(delta):
    files = {
        (unquote(each["path"]), each["size_bytes"], each["num_records"], ("City", each["partition.City"]))
        for each in pa.table(delta.get_add_actions(flatten=True)).to_pylist()
    }
    jobs = [delta.transaction_version(job) for job in ("job", "other")]
    return delta.metadata().id, delta.version(), [each.name for each in delta.schema().fields], jobs, files


@pytest.mark.parametrize("seed", range(2))
def test_each_version_of_a_random_history_is_as_deltalake_has_it(world, seed):
    chance, history = random.Random(seed), []

    def load(mode="append"):
        rows = {"id": ["1", "2"], "City": chance.sample(CITIES, 2), f"c{chance.randrange(3)}": ["x", None]}
        theirs_appends(world, rows, chance.choice(["job", "other"]), chance.randrange(9), mode)

    changes = [
        load,
        load,
        load,
        lambda: load("overwrite"),
        lambda: world.delta().delete("id = '1'"),
        lambda: world.delta().optimize.compact(),
        lambda: world.delta().create_checkpoint(),
        lambda: world.delta().create_checkpoint(),
    ]
    for change in [load, *chance.sample(changes * 2, 16)]:
        change()
        history.append(theirs(world.delta()))
        assert ours(world.snapshot()) == history[-1]
    latest = world.snapshot()
    assert [ours(latest.at(each[1])) for each in history] == history


@pytest.fixture
def checkpoint(world):
    """The actions of a checkpoint at version 2, after which the log has one more commit and nothing else."""
    for number in range(3):
        theirs_appends(world, {"id": ["1", "2"], "City": CITIES[number : number + 2]}, number=number)
    world.delta().create_checkpoint()
    world.delta().delete("\"City\" = 'Oslo'")
    name = f"{LOG}{2:020}.checkpoint.parquet"
    actions = pq.read_table(io.BytesIO(world.s3.get_object(Bucket=BUCKET, Key=name)["Body"].read()))
    world.expected = theirs(world.delta())
    for gone in (name, *map(key, range(3))):
        world.s3.delete_object(Bucket=BUCKET, Key=gone)
    return actions


def put(world, name, actions):
    pq.write_table(actions, content := io.BytesIO())
    world.s3.put_object(Bucket=BUCKET, Key=LOG + name, Body=content.getvalue())


def put_part(world, version, part, parts, actions):
    put(world, f"{version:020}.checkpoint.{part:010}.{parts:010}.parquet", actions)


def test_a_checkpoint_in_parts_counts_only_once_it_has_them_all(world, checkpoint):
    put_part(world, 2, 1, 2, checkpoint[:4])
    with pytest.raises(TableError, match="lacks version 0"):
        world.snapshot()
    put_part(world, 2, 2, 2, checkpoint[4:])
    put_part(world, 2, 1, 3, checkpoint[:1])
    put_part(world, 3, 1, 2, checkpoint[:1])
    assert ours(world.snapshot()) == world.expected


@pytest.mark.parametrize("name", ["UUID.json", "UUID.parquet", "parquet"])
def test_a_v2_checkpoint_has_its_files_in_sidecars(world, checkpoint, name):
    is_add = pc.is_valid(checkpoint["add"])
    adds, rest = checkpoint.filter(is_add).select(["add", "remove"]), checkpoint.filter(pc.invert(is_add))
    put(world, "_sidecars/a b.parquet", adds[:2])
    put(world, "_sidecars/c.parquet", adds[2:])
    paths = ("a%20b.parquet", f"s3://{BUCKET}/{LOG}_sidecars/c.parquet")
    sidecars = pa.table({"sidecar": [{"path": path, "sizeInBytes": 1} for path in paths]})
    top = pa.concat_tables(
        [rest.select(["txn", "metaData", "protocol"]), sidecars], promote_options="default"
    )
    name = f"{2:020}.checkpoint.{name.replace('UUID', str(uuid.uuid4()))}"
    if name.endswith(".json"):
        rows = top.to_pylist(maps_as_pydicts="strict")
        lines = (json.dumps({kind: each for kind, each in row.items() if each}) for row in rows)
        world.s3.put_object(Bucket=BUCKET, Key=LOG + name, Body="\n".join(lines))
    else:
        put(world, name, top)
    assert ours(world.snapshot()) == world.expected


def test_a_checkpoint_may_have_typed_statistics_alone_and_lack_newer_fields(world, checkpoint):
    def as_others_write(add):
        rows = json.loads(add["stats"])["numRecords"]
        parsed = {"numRecords": rows, "minValues": {"x": math.nan, "bytes": b"\xff"}}
        return {name: add[name] for name in ("path", "size", "partitionValues")} | {"stats_parsed": parsed}

    bounds = pa.struct([("x", pa.float64()), ("bytes", pa.binary())])
    fields = [checkpoint["add"].type[name] for name in ("path", "size", "partitionValues")]
    kind = pa.struct(
        [*fields, ("stats_parsed", pa.struct([("numRecords", pa.int64()), ("minValues", bounds)]))]
    )
    adds = pa.array([add and as_others_write(add) for add in checkpoint["add"].to_pylist()], kind)
    put(
        world,
        f"{2:020}.checkpoint.parquet",
        checkpoint.drop_columns(["add", "sidecar"]).append_column("add", adds),
    )
    assert ours(world.snapshot()) == world.expected


@pytest.mark.parametrize("hint", [None, 0, 3, 50, "none"])
def test_the_file_that_names_the_last_checkpoint_may_be_missing_or_wrong(world, checkpoint, hint):
    put(world, f"{2:020}.checkpoint.parquet", checkpoint)
    world.s3.delete_object(Bucket=BUCKET, Key=f"{LOG}_last_checkpoint")
    if hint is not None:
        world.s3.put_object(Bucket=BUCKET, Key=f"{LOG}_last_checkpoint", Body=json.dumps({"version": hint}))
    assert ours(world.snapshot()) == world.expected


def test_files_that_are_no_commits_are_passed_over(world):
    theirs_appends(world, {"id": ["1"], "City": ["Oslo"]})
    expected = theirs(world.delta())
    for name in (
        f"{1:020}.crc",
        f"{0:020}.{1:020}.compacted.json",
        f"_staged_commits/{1:020}.json",
        ".a.tmp",
    ):
        world.s3.put_object(Bucket=BUCKET, Key=LOG + name, Body="not JSON")
    assert ours(world.snapshot()) == expected


def test_a_gap_in_the_log_is_an_error_and_not_a_table_with_fewer_rows(world):
    for number in range(3):
        theirs_appends(world, {"id": ["1"], "City": ["Oslo"]}, number=number)
    world.s3.delete_object(Bucket=BUCKET, Key=key(1))
    with pytest.raises(TableError, match="lacks version 1"):
        world.snapshot()


def test_a_snapshot_lists_its_files_after_its_log_has_gone_and_leaves_no_copy(world, tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    theirs_appends(world, {"id": ["1"], "City": ["Oslo"]})
    expected, snapshot = theirs(world.delta()), world.snapshot()
    world.drop_table()
    assert ours(snapshot) == expected and list(tmp_path.iterdir())
    del snapshot
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("order", [list, lambda actions: actions[::-1]], ids=["remove first", "add first"])
@pytest.mark.parametrize("after_a_checkpoint", [False, True])
def test_a_file_with_a_deletion_vector_stays_until_it_is_removed_with_it(world, order, after_a_checkpoint):
    world.load({"a.csv": "id\n1\n2\n"})
    (whole,) = world.snapshot().files()
    delete_first_row_by_vector(world, whole.path)
    actions = read(world, version := world.delta().version())
    write(world, version, order(actions))
    if after_a_checkpoint:
        world.delta().create_checkpoint()
    (file,) = world.snapshot().files()
    assert (file.path, "deletion vectors" in file.unreadable) == (whole.path, True)

    gone = {"path": file.path, "dataChange": True, "deletionVector": actions[-1]["add"]["deletionVector"]}
    write(world, version + 1, [{"remove": gone}])
    assert not world.snapshot().files()


@pytest.mark.parametrize("mended_by", ["alter", "a load", "maintenance"])
@pytest.mark.parametrize("policy", ["classic", "v2"])
def test_a_checkpoint_whose_statistics_have_an_old_type_is_replaced(
    world, cli, monkeypatch, mended_by, policy
):
    world.configure(partitionBy="City").load({"a.csv": "id,City\n1,Oslo\n2,100%\n"})
    if policy == "v2":
        world.delta().alter.add_feature(TableFeatures.V2Checkpoint, allow_protocol_versions_increase=True)
    settings = {"delta.checkpoint.writeStatsAsStruct": "true", "delta.checkpointPolicy": policy}
    world.delta().alter.set_table_properties(settings)
    world.delta().create_checkpoint()
    if mended_by != "alter":
        monkeypatch.setattr("tidyload.table.delta.snapshot.MOST_FILES_IN_A_HANDLE", 0)
    cli("alter", "--type", "id BIGINT", "--yes")
    if mended_by == "a load":
        world.load({"b.csv": "id,City\n3,Oslo\n"})
    elif mended_by == "maintenance":
        world.call("commit", {"action": "maintain"})

    expected = ours(world.snapshot())
    objects.delete_keys(BUCKET, [key(version) for version in range(expected[1])])
    assert ours(world.snapshot()) == theirs(world.delta()) == expected
    assert len(world.delta().vacuum(0, dry_run=True, enforce_retention_duration=False)) == 2  # its removals
    world.load({"c.csv": "id,City\n4,Oslo\n"})
    world.delta().create_checkpoint()
    assert world.column() == ([1, 2, 3, 4] if mended_by == "a load" else [1, 2, 4])

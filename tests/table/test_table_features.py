"""Tables that ask more of a writer than tidyload can give, and what its commits tell other writers."""

import json
import string
import struct

import pytest
from pyroaring import BitMap

from tests.support.reloading import reload
from tests.support.world import BUCKET
from tidyload.table import compaction, table_of


def require(world, feature):
    protocol = {"minReaderVersion": 1, "minWriterVersion": 7, "writerFeatures": [feature]}
    key = f"table/_delta_log/{world.delta().version() + 1:020}.json"
    world.s3.put_object(Bucket=BUCKET, Key=key, Body=json.dumps({"protocol": protocol}))


@pytest.mark.parametrize("feature", ["clustering", "rowTracking"])
def test_a_feature_that_cannot_be_written_halts_loading_by_name(world, feature):
    world.load({"a.csv": "id\n1\n"})
    require(world, feature)
    world.upload("b.csv", "id\n2\n")
    assert f"uses the table feature {feature}" in world.run().record["error"]
    assert world.file("b.csv")["ingestion_state"] in ("PENDING", "PROCESSING")


def test_a_feature_that_can_be_written_does_not(world):
    world.load({"a.csv": "id\n1\n"})
    require(world, "domainMetadata")
    world.load({"b.csv": "id\n2\n"})
    assert sorted(world.column()) == ["1", "2"]


def test_a_load_is_marked_as_a_blind_append_and_a_reload_is_not(world):
    def is_blind():
        return next(iter(world.delta().history(1)))["isBlindAppend"]

    world.load({"a.csv": "id\n1\n"})
    assert is_blind() is True
    reload(world.state, ["in/a.csv"])
    assert is_blind() is False


def delete_first_row_by_vector(world, path):
    """As Spark does, with an inline vector: a magic number and a 64-bit Roaring bitmap, in Z85."""
    bitmap = struct.pack("<IQI", 1681511377, 1, 0) + BitMap([0]).serialize()
    letters = string.digits + string.ascii_letters + ".-:+=^!/*?&<>()[]{}@%$#"
    words = struct.iter_unpack(">I", bitmap + bytes(-len(bitmap) % 4))
    text = "".join(letters[word // 85**power % 85] for (word,) in words for power in range(4, -1, -1))
    vector = {"storageType": "i", "pathOrInlineDv": text, "sizeInBytes": len(bitmap), "cardinality": 1}
    (file,) = [each for each in world.snapshot().files() if each.path == path]
    features = {"readerFeatures": ["deletionVectors"], "writerFeatures": ["deletionVectors"]}
    add = {"path": path, "size": file.size, "partitionValues": {}, "modificationTime": 0, "dataChange": True}
    uris = {"_source_file": f"{world.source}a.csv"}
    stats = json.dumps({"numRecords": file.rows, "minValues": uris, "maxValues": uris})
    actions = [
        {"commitInfo": {"operation": "DELETE", "operationParameters": {"predicate": "id = 1"}}},
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"remove": {"path": path, "dataChange": True, "deletionTimestamp": 0}},
        {"add": add | {"deletionVector": vector, "stats": stats}},
    ]
    key = f"table/_delta_log/{world.delta().version() + 1:020}.json"
    world.s3.put_object(Bucket=BUCKET, Key=key, Body="\n".join(map(json.dumps, actions)))


def test_a_file_with_a_deletion_vector_is_read_but_never_rewritten(world, cli, monkeypatch):
    monkeypatch.setattr(compaction, "MIN_SAVED_FILES", 1)
    monkeypatch.setattr("tidyload.table.delta.snapshot.FILES_IN_A_QUERY", 1)
    world.load({"a.csv": "id\n1\n2\n"})
    (file,) = world.snapshot().files()
    delete_first_row_by_vector(world, file.path)
    world.load({"b.csv": "id\n3\n"})
    world.load({"c.csv": "id\n4\n"})
    assert compaction.compact(table_of(world.spec), 60, bool) == compaction.Compacted(2)
    assert "deletion vectors" in cli("reload", "a.csv", "--yes", expect=1).err
    assert "deletion vectors" in cli("alter", "--type", "id INT", "--yes", expect=1).err
    cli("reload", "b.csv", "--yes")
    assert world.column() == ["2", "3", "4"]
    assert "3" in cli("query", "SELECT count(*) FROM data").out.split()

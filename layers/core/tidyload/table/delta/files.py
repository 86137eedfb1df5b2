"""Makes a Delta table of only some of another's data files, since deltalake reads only whole tables."""

import json
from collections.abc import Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, unquote

import msgspec
from deltalake import DeltaTable

from tidyload.config.locations import Location
from tidyload.schema import spark_json
from tidyload.schema.columns import Field
from tidyload.table.file_set import DataFile
from tidyload.table.protocol import FILE_NUMBER


def base_name(path: str) -> str:
    """What a file's path and its URI have in common, however often either was percent-encoded."""
    name = path.rpartition("/")[2]
    return name if unquote(name) == name else base_name(unquote(name))


def as_table(
    table: Location,
    columns: list[Field],
    partition_by: list[str],
    files: Mapping[int, DataFile],
    copies: Mapping[int, Path],
) -> DeltaTable:
    """The files' numbers are one more partition column, FILE_NUMBER. Some may have local copies."""

    def add(number: int) -> dict[str, Any]:
        file = files[number]
        bucket, key = table.object(file.path)
        values = {spelt[name.lower()]: value for name, value in file.partition} | {FILE_NUMBER: str(number)}
        return {
            "path": copies[number].as_uri() if number in copies else f"s3://{bucket}/{quote(key)}",
            "size": file.size,
            "partitionValues": values,
            "modificationTime": 0,
            "dataChange": True,
        }

    spelt = {name.lower(): name for name in partition_by}
    schema = {"type": "struct", "fields": spark_json.encode([*columns, Field(FILE_NUMBER, "integer")])}
    metadata = {
        "id": "some files",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps(schema),
        "partitionColumns": [*partition_by, FILE_NUMBER],
        "configuration": {},
    }
    features = {"readerFeatures": ["timestampNtz"], "writerFeatures": ["timestampNtz"]}
    actions: list[dict[str, Any]] = [
        {"protocol": {"minReaderVersion": 3, "minWriterVersion": 7, **features}},
        {"metaData": metadata},
        *({"add": add(number)} for number in files),
    ]
    with TemporaryDirectory(prefix="tidyload-files-") as folder:
        (commits := Path(folder, "_delta_log")).mkdir()
        (commits / f"{0:020}.json").write_bytes(msgspec.json.Encoder().encode_lines(actions))
        return DeltaTable(folder)  # which keeps the list of files in memory

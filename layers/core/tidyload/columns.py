"""The table's columns, as the fields of a Delta schema. Needs no pyarrow, so every function can use it."""

from typing import Any

Field = dict[str, Any]
"""A field of a Delta `schemaString`: name, type, nullable and metadata."""

RESCUED = "_rescued_data"
OWN_COLUMNS: list[Field] = [
    {"name": name, "type": kind, "nullable": True, "metadata": {}}
    for name, kind in [
        (RESCUED, "string"),
        ("_source_file", "string"),
        ("_source_etag", "string"),
        ("_source_modified", "timestamp"),
        ("_ingested_at", "timestamp"),
    ]
]


class ColumnConflict(Exception):
    """Two schemas give one column another spelling, origin or type."""


def merge(known: list[Field], proposed: list[Field]) -> list[Field]:
    """`known`, followed by what only `proposed` has."""
    merged = {field["name"].lower(): field for field in known}
    for field in proposed:
        first = merged.setdefault(field["name"].lower(), field)
        if (first["name"], first["type"]) != (field["name"], field["type"]):
            raise ColumnConflict(field["name"])
    return list(merged.values())

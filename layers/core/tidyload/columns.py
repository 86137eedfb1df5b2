"""The table's columns, as the fields of a Delta schema. Needs no pyarrow, so every function can use it."""

from typing import Any

Field = dict[str, Any]
"""A field of a Delta `schemaString`: name, type, nullable and metadata."""

DeltaType = Any
"""A field's type: a name such as "long", or a dict for a struct, an array or a map."""

SOURCE_NAME = "tidyload.sourceName"
"""Metadata: the column's name in the files, where the table has to spell it otherwise."""

INFERRED = "tidyload.inferred"
"""Metadata: nobody chose this type, so it takes no value that it would change."""

MAX_TYPE_DEPTH = 30
"""Each struct is three levels of the schema's JSON, of which deltalake parses 128."""

INNER_TYPES = {"array": ("elementType",), "map": ("keyType", "valueType")}


def new_field(name: str, kind: DeltaType, source: str | None = None) -> Field:
    metadata = {} if source in (None, name) else {SOURCE_NAME: source}
    return {"name": name, "type": kind, "nullable": True, "metadata": metadata}


def struct_of(fields: list[Field]) -> DeltaType:
    return {"type": "struct", "fields": fields}


def array_of(element: DeltaType) -> DeltaType:
    return {"type": "array", "elementType": element, "containsNull": True}


def map_of(key: DeltaType, value: DeltaType) -> DeltaType:
    return {"type": "map", "keyType": key, "valueType": value, "valueContainsNull": True}


def shape(kind: DeltaType) -> str:
    """The type without what it holds: "struct", "array", "map", or a plain type's own name."""
    return kind if isinstance(kind, str) else str(kind["type"])


def source_name(field: Field) -> str:
    return str((field.get("metadata") or {}).get(SOURCE_NAME, field["name"]))


RESCUED = "_rescued_data"
OWN_COLUMNS: list[Field] = [
    new_field(RESCUED, "string"),
    new_field("_source_file", "string"),
    new_field("_source_etag", "string"),
    new_field("_source_modified", "timestamp"),
    new_field("_ingested_at", "timestamp"),
]
OWN_NAMES: tuple[str, ...] = tuple(field["name"] for field in OWN_COLUMNS)


class ColumnConflict(Exception):
    """Two schemas give one column another spelling, origin or type."""


def merge(known: list[Field], proposed: list[Field], parent: str = "") -> list[Field]:
    """`known`, followed by what only `proposed` has, at every level. Changes neither."""
    merged = {field["name"].lower(): field for field in known}
    for field in proposed:
        key = field["name"].lower()
        first = merged.setdefault(key, field)
        if first == field:
            continue
        path = parent + field["name"]
        if (first["name"], source_name(first)) != (field["name"], source_name(field)):
            raise ColumnConflict(path)
        merged[key] = {**first, "type": _merge_types(first["type"], field["type"], path)}
    return list(merged.values())


def _merge_types(known: DeltaType, proposed: DeltaType, path: str) -> DeltaType:
    if shape(known) != shape(proposed):
        raise ColumnConflict(path)
    if isinstance(known, str):
        return known
    if shape(known) == "struct":
        return struct_of(merge(known["fields"], proposed["fields"], f"{path}."))
    return known | {
        part: _merge_types(known[part], proposed[part], path) for part in INNER_TYPES[shape(known)]
    }

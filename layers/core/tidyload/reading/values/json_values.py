"""Takes JSON text apart one level at a time, so that every number keeps its digits."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, TypeVar

import msgspec
import pyarrow as pa
import pyarrow.compute as pc

from tidyload.reading import limits
from tidyload.reading.batch import Column
from tidyload.reading.values import arrays

T = TypeVar("T")
Json = bytes | msgspec.Raw
Members = dict[Any, Any]
"""An object's values as JSON text. The key is its name, or (name, n) where the name is repeated."""

SCANNER = json.JSONDecoder(parse_int=len, parse_float=len, object_pairs_hook=len)
"""Finds where a value ends, and keeps little of it. Unlike msgspec, it takes NaN, which Python writes."""

encode = msgspec.json.encode

_OBJECTS = msgspec.json.Decoder(dict[str, msgspec.Raw])
_ITEMS = msgspec.json.Decoder(list[msgspec.Raw])
_VALUES = msgspec.json.Decoder(msgspec.Raw)
_ANY = msgspec.json.Decoder()
_PUNCTUATION = re.compile(r"[ \t\r\n,:]*")
_NULL = pa.scalar("null")


def to_array(values: Sequence[Json]) -> pa.Array:
    """JSON texts as strings, with JSON's null as Arrow's."""
    if not values:
        return pa.array([], pa.string())
    texts = split_at_nul(b"\0".join(values))
    return arrays.only(texts, pc.not_equal(texts, _NULL))


def split_at_nul(joined: bytes) -> pa.Array:
    """One join and one split cost less than a conversion of each value. JSON never holds a bare NUL."""
    return pc.split_pattern(arrays.holding(joined), b"\0").values.view(pa.string())


def _decoded(decode: Callable[[Any], T], text: Any) -> T | None:
    """None for text that this msgspec decoder refuses."""
    try:
        return decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return None


def split_objects(data: bytes) -> list[Members] | None:
    """The objects that follow one another in `data`. None if it holds anything else, or repeats a name."""
    if (objects := _decoded(_OBJECTS.decode_lines, data)) is None:
        return None
    # A repeated name overwrites a value silently, but the quotes around it are then missing from the count.
    kept = b"".join(_values_of(objects)).count(b'"')
    return objects if kept + 2 * sum(map(len, objects)) == data.count(b'"') else None


def _values_of(objects: list[Members]) -> list[Json]:
    return list(chain.from_iterable(map(dict.values, objects)))


def members(texts: list[bytes]) -> list[Members]:
    """The members of each of these valid objects."""
    if (objects := split_objects(b"\n".join(texts))) is not None:
        return objects
    return [(split_objects(text) or [_unusual_members(text)])[0] for text in texts]


def _unusual_members(text: bytes) -> Members:
    found: Members = {}
    seen: Counter[str] = Counter()
    parts = _parts(text)
    for key, value in zip(parts, parts, strict=True):
        name = parse_name(key.decode())
        found[(name, seen[name]) if seen[name] else name] = value
        seen[name] += 1
    return found


def parse_name(quoted: str) -> str:
    return str(json.loads(quoted)).encode(errors="backslashreplace").decode()


def _parts(data: bytes) -> Iterator[bytes]:
    """The values, and names, directly inside a valid array or object."""
    text, position = data.decode(), 1
    while (start := skip(_PUNCTUATION, text, position)) < len(text) - 1:
        position = SCANNER.raw_decode(text, start)[1]
        yield text[start:position].encode()


def skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    found = pattern.match(text, position)
    return found.end() if found else position


def items(text: bytes) -> Sequence[Json]:
    try:
        return _ITEMS.decode(text)
    except msgspec.DecodeError:
        return list(_parts(text))


def valid_items(text: bytes) -> list[msgspec.Raw] | None:
    """None unless `text` is one array in standard JSON."""
    return _decoded(_ITEMS.decode, text)


def valid_values(text: bytes) -> list[msgspec.Raw] | None:
    """None unless `text` is values in standard JSON, one after another."""
    return _decoded(_VALUES.decode_lines, text)


def names(objects: list[Members]) -> list[Any]:
    keys = list(dict.fromkeys(chain.from_iterable(objects)))
    limits.check_columns(len(keys))
    return keys


def columns(objects: list[Members]) -> list[Column]:
    keys, rows = names(objects), len(objects)
    limits.check_cells(len(keys) * rows)
    if not arrays.is_sparse(sum(map(len, objects)), len(keys) * rows):
        return [(member_name(key), to_array([found.get(key, b"null") for found in objects])) for key in keys]
    # The columns are built end to end in one array, so that Python touches only the values that exist.
    starts = {key: index * rows for index, key in enumerate(keys)}
    cells = pa.array([starts[key] + row for row, found in enumerate(objects) for key in found], pa.int64())
    joined = arrays.scatter(to_array(_values_of(objects)), cells, len(keys) * rows)
    return [(member_name(key), joined.slice(start, rows)) for key, start in starts.items()]


def member_name(key: str | tuple[str, int]) -> str:
    """The name that a key of `Members` stands for."""
    return key if isinstance(key, str) else key[0]


def _texts(values: pa.Array, missing: bytes) -> list[bytes]:
    texts: list[bytes] = values.view(pa.binary()).fill_null(missing).to_pylist()
    return texts


def starting(values: pa.Array, bracket: str) -> pa.Array:
    return arrays.only(values, pc.starts_with(values, bracket))


def members_of(objects: pa.Array) -> list[Members]:
    return members(_texts(objects, b"{}"))


def fields_of(objects: pa.Array) -> list[Column]:
    return columns(members_of(objects))


def items_of(lists: pa.Array) -> tuple[pa.Array, pa.Array]:
    """The length of each list, and all their items."""
    found = [items(text) for text in _texts(lists, b"[]")]
    return pa.array(map(len, found), pa.int32()), to_array(list(chain.from_iterable(found)))


def entries_of(objects: pa.Array) -> tuple[pa.Array, pa.Array, pa.Array]:
    """The size of each object, all their names, and all their values."""
    found = members_of(objects)
    keys = pa.array(map(member_name, chain.from_iterable(found)), pa.string())
    return pa.array(map(len, found), pa.int32()), keys, to_array(_values_of(found))


def as_lists(values: pa.Array) -> pa.Array:
    """XML cannot tell a list of one from its item."""
    wrapped = pc.binary_join_element_wise("[", values, "]", "")
    return pc.if_else(pc.starts_with(values, "["), values, wrapped)


def parsed(texts: pa.Array) -> pa.Array:
    """The texts that are a JSON object or array, and null for the rest."""

    def valid(text: str) -> bool:
        try:
            return text.startswith(("{", "[")) and SCANNER.raw_decode(text)[1] == len(text)
        except (ValueError, RecursionError):
            return False

    texts = pc.utf8_trim_whitespace(texts)
    return arrays.only(texts, pa.array([valid(text or "") for text in texts.to_pylist()], pa.bool_()))


def unquote(strings: pa.Array) -> pa.Array:
    """The text of JSON strings. Null for one with half a surrogate pair, which UTF-8 cannot hold."""
    texts = pc.binary_slice(strings.view(pa.binary()), 1, -1).view(pa.string())
    escaped = arrays.marked(pc.match_substring(texts, "\\")) if arrays.may_have_byte(texts, b"\\") else None
    if escaped is None:
        return texts
    quoted = strings.filter(escaped)
    as_list = pa.ListArray.from_arrays([0, len(quoted)], quoted)
    decoded = _decoded(_ANY.decode_lines, pc.binary_join(as_list, " ")[0].as_buffer())
    if decoded is None:
        decoded = [_decoded(_ANY.decode, text) for text in quoted.to_pylist()]
    return pc.replace_with_mask(texts, escaped, pa.array(decoded, pa.string()))


def quote(texts: pa.Array) -> pa.Array:
    escaped = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    quoted = pc.binary_join_element_wise('"', escaped, '"', "")
    unusual = arrays.marked(pc.match_substring_regex(texts, r"[\x00-\x1f]"))
    if unusual is None:
        return quoted
    encoded = to_array([encode(text) for text in texts.filter(unusual).to_pylist()])
    return pc.replace_with_mask(quoted, unusual, encoded)


def dumps(value: object) -> str:
    return encode(value).decode()


def is_standard(text: str) -> bool:
    try:
        msgspec.json.decode(text)
    except (msgspec.DecodeError, UnicodeError):
        return False
    return True

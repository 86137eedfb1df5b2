"""Spark DDL, such as `id BIGINT, tags ARRAY<STRING>`, to and from Delta fields."""

import re

from tidyload.column_names import allowed, folded, trimmed
from tidyload.columns import (
    INNER_TYPES,
    MAX_TYPE_DEPTH,
    DeltaType,
    Field,
    array_of,
    map_of,
    new_field,
    shape,
    source_name,
    struct_of,
)
from tidyload.options import nearest

# The first spelling is the one that is written.
_SPELLINGS = {
    "string": ("string", "varchar", "char"),
    "long": ("bigint", "long"),
    "integer": ("int", "integer"),
    "short": ("smallint", "short"),
    "byte": ("tinyint", "byte"),
    "double": ("double",),
    "float": ("float", "real"),
    "decimal": ("decimal", "dec", "numeric"),
    "boolean": ("boolean",),
    "date": ("date",),
    "timestamp": ("timestamp", "timestamp_ltz"),
    "binary": ("binary",),
}
_TYPES = {spelling: kind for kind, spellings in _SPELLINGS.items() for spelling in spellings}
_NEWER_TYPES = {"timestamp_ntz": "TIMESTAMP", "variant": "STRING"}
_TOKEN = re.compile(r"""`(?:[^`]|``)*`|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|\w+|\S""")


class TypeChange(ValueError):
    """One column is given two types."""

    def __init__(self, path: str, old: DeltaType, new: DeltaType) -> None:
        super().__init__(f"{path} cannot be both {write_type(old)} and {write_type(new)}")
        self.path, self.old, self.new = path, old, new


def parse(text: str) -> list[Field]:
    """The fields that `text` declares. `a.b INT` is a field of a struct, `a.element INT` of an array."""
    parser = _Parser(text)
    if not parser.tokens:
        return []
    fields = parser.fields(depth=0)
    if parser.tokens:
        raise parser.expected("a comma")
    return fields


def extend(known: DeltaType, declared: DeltaType, path: str = "") -> DeltaType:
    """`known`, with the nested fields that only `declared` has. Raises TypeChange where they differ."""
    if shape(known) != shape(declared):
        raise TypeChange(path, known, declared)
    if isinstance(known, str):
        return known
    if shape(known) != "struct":
        return known | {part: extend(known[part], declared[part], path) for part in INNER_TYPES[shape(known)]}
    fields = {folded(field["name"]): field for field in known["fields"]}
    for field in declared["fields"]:
        first = fields.setdefault(folded(field["name"]), field)
        if first is not field:
            inner = f"{path}.{first['name']}" if path else first["name"]
            fields[folded(field["name"])] = first | {"type": extend(first["type"], field["type"], inner)}
    return struct_of(list(fields.values()))


def write(fields: list[Field]) -> str:
    return ", ".join(f"{_quoted(field['name'])} {write_type(field['type'])}" for field in fields)


def write_type(kind: DeltaType) -> str:
    if isinstance(kind, str):
        return _SPELLINGS.get(kind, (kind,))[0].upper()
    if shape(kind) == "struct":
        parts = [f"{_quoted(source_name(field))}: {write_type(field['type'])}" for field in kind["fields"]]
    else:
        parts = [write_type(kind[part]) for part in INNER_TYPES[shape(kind)]]
    return f"{shape(kind).upper()}<{', '.join(parts)}>"


def _quoted(name: str) -> str:
    return name if re.fullmatch(r"[A-Za-z_]\w*", name, re.ASCII) else f"`{name.replace('`', '``')}`"


def _named(name: str, kind: DeltaType) -> Field:
    return new_field(allowed(name), kind, trimmed(name))


class _Parser:
    def __init__(self, text: str) -> None:
        self.tokens: list[str] = _TOKEN.findall(text)[::-1]

    def fields(self, depth: int) -> list[Field]:
        declared = struct_of([])
        while True:
            declared = extend(declared, struct_of([self._field(depth)]))
            if not self._take(","):
                return list(declared["fields"])

    def expected(self, what: str) -> ValueError:
        found = repr(self.tokens[-1]) if self.tokens else "the end"
        return ValueError(f"expected {what} but found {found}; write it like: id BIGINT, `unit price` DOUBLE")

    def _field(self, depth: int) -> Field:
        path = [self._name()]
        while self._take("."):
            path.append(self._name())
        self._take(":")
        kind = self._type(depth + len(path) - 1)
        # Every column is nullable, because a value that does not fit leaves a null behind.
        if self._take("not"):
            self._need("null")
        if self._take("comment") and self.tokens:
            self.tokens.pop()
        for name in reversed(path[1:]):
            kind = array_of(kind) if name == "element" else struct_of([_named(name, kind)])
        return _named(path[0], kind)

    def _name(self) -> str:
        if not self.tokens or not re.fullmatch(r"\w+|`.*`", self.tokens[-1], re.DOTALL):
            raise self.expected("a column name")
        token = self.tokens.pop()
        return token[1:-1].replace("``", "`") if token.startswith("`") else token

    def _type(self, depth: int) -> DeltaType:
        if depth > MAX_TYPE_DEPTH:
            raise ValueError(f"nest types at most {MAX_TYPE_DEPTH} levels deep")
        if not self.tokens or not self.tokens[-1].isidentifier():
            raise self.expected("a type")
        word = self.tokens.pop().lower()
        if word in ("struct", "array", "map"):
            self._need("<")
            kind = self._nested(word, depth + 1)
            self._need(">")
            return kind
        if word in _NEWER_TYPES:
            raise ValueError(f"not every Delta reader knows {word.upper()}; use {_NEWER_TYPES[word]}")
        if word not in _TYPES:
            advice = f"did you mean {close.upper()}? " if (close := nearest(word, _TYPES)) else ""
            raise ValueError(f"{word!r} is not a type; {advice}a name with spaces needs `backticks`")
        sizes = self._sizes()
        if _TYPES[word] != "decimal":
            return _TYPES[word]
        precision, scale = [*(sizes or [10]), 0][:2]
        if not 1 <= precision <= 38 or scale > precision:
            raise ValueError("use DECIMAL(p,s) with p from 1 to 38 and s at most p")
        return f"decimal({precision},{scale})"

    def _nested(self, word: str, depth: int) -> DeltaType:
        if word == "struct":
            return struct_of(self.fields(depth))
        first = self._type(depth)
        if word == "array":
            return array_of(first)
        self._need(",")
        return map_of(first, self._type(depth))

    def _sizes(self) -> list[int]:
        sizes: list[int] = []
        while self._take("," if sizes else "("):
            if not self.tokens or not self.tokens[-1].isdecimal():
                raise self.expected("a number")
            sizes.append(int(self.tokens.pop()))
        if sizes:
            self._need(")")
        return sizes

    def _take(self, token: str) -> bool:
        return bool(self.tokens and self.tokens[-1].lower() == token and self.tokens.pop())

    def _need(self, token: str) -> None:
        if not self._take(token):
            raise self.expected(repr(token))

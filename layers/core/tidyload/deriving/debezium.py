"""Turns Debezium's change events into rows with the source table's own columns.

An event is an envelope with `before` and `after`, or its flattened form with fields such as `__op`. Either
may be the `payload` beside a `schema`. One table can hold several of these forms.
"""

import base64
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tidyload.deriving.ranking import Ranking, aliases, value_of
from tidyload.engine import LOCAL_PARQUET, Engine, sql
from tidyload.errors import SettingsError
from tidyload.schema import paths
from tidyload.schema.columns import OWN_COLUMNS, OWN_NAMES, ArrayType, Field, StructType
from tidyload.table import streams
from tidyload.table.file_set import DataFile
from tidyload.table.protocol import Snapshot

OP, POSITION = "_op", "_log_position"
COLUMNS = [Field(OP, "string"), Field(POSITION, "string")]
IS_DELETE = f"({OP} IS NOT DISTINCT FROM 'd')"

_ENVELOPE = {"before", "after", "source", "op", "ts_ms", "ts_us", "ts_ns", "transaction"}
_FLAT = {"__op", "__deleted"}
# Weightiest first, for MySQL, PostgreSQL, SQL Server and Oracle. Each connector sends only its own.
_POSITION = ("file", "pos", "row", "lsn", "commit_lsn", "change_lsn", "event_serial_no", "scn")
_ROW = "_source_file, _source_etag, _source_modified, _source_row"
_PLACEHOLDER = "__debezium_unavailable_value"
# As text, as binary in its encodings, and as an hstore.
_PLACEHOLDER_TEXTS = (
    _PLACEHOLDER,
    base64.b64encode(_PLACEHOLDER.encode()).decode(),
    _PLACEHOLDER.encode().hex(),
    f'{{"{_PLACEHOLDER}":"{_PLACEHOLDER}"}}',
)


def sequence(sequence_by: Sequence[str]) -> Sequence[str]:
    """The log's position orders changes, unless the options name something else."""
    return [POSITION, *sequence_by] if list(sequence_by) == ["_source_modified"] else sequence_by


def source_columns(declared: list[Field]) -> list[Field]:
    """The source table's columns, among those that hints declare for its events."""
    inner = [*declared, *_members("payload", declared)]
    images = [each for name in ("after", "payload.after") for each in _members(name, declared)]
    return images + [each for each in inner if each.name.lower() not in {*_ENVELOPE, "schema", "payload"}]


@dataclass(frozen=True)
class Events:
    query: str  # reads `events` once, and gives `columns`
    reads: list[str]
    columns: list[Field]
    keys: Sequence[str]  # of the source table. Without them, placeholders stay as they are.

    @staticmethod
    def of(table: list[Field], source_uri: str, keys: Iterable[Sequence[str]]) -> "Events":
        """The first of `keys` that are all columns of the source table are taken for its key."""
        payload = _members("payload", table) if _is_wrapped(table) else []
        wrapper = {"schema", "payload"} if payload else set()
        bare = [each for each in table if each.name.lower() not in {*wrapper, *OWN_NAMES}]
        forms = _forms("payload.", payload, table, True) + _forms("", bare, table, not payload)
        fields: dict[str, Field] = {}
        for each in (each for form in forms for each in form.fields):
            fields.setdefault(each.name.lower(), Field(each.name, each.type))
        own = [each for each in fields.values() if each.name.lower() not in (OP, POSITION, *OWN_NAMES)]

        def first(values: Iterable[str], name: str) -> str:
            return f"coalesce({', '.join(values)}) AS {sql.name(name)}"

        values = [first((form.value(each) for form in forms), each.name) for each in own]
        values += [first((form.op for form in forms), OP), first((form.position for form in forms), POSITION)]
        values += [first([value_of(each.name, table, each.type)], each.name) for each in OWN_COLUMNS]
        query = (
            f"SELECT {', '.join(values)} FROM events WHERE starts_with(_source_file, {sql.text(source_uri)})"
        )
        key = next((names for names in keys if names and all(paths.resolve(n, own) for n in names)), ())
        reads = [each.name for each in table if not (payload and each.name.lower() == "schema")]
        return Events(query, reads, own + COLUMNS + OWN_COLUMNS, key)

    def check_has(self, names: Iterable[str]) -> None:
        if missing := next((name for name in names if not paths.resolve(name, self.columns)), None):
            raise SettingsError(
                f"The source table has no column {missing}. Under preset=debezium, currentKeys, sequenceBy "
                "and deleteWhen name its own columns, such as id and not after.id."
            )

    def define(
        self, db: Engine, view: str, source: Snapshot, files: list[DataFile] | None, known: list[str]
    ) -> tuple[list[str], bool]:
        """Define a view of the changes in these data files, with their placeholders filled.

        `known` are the columns that have had a placeholder. Returns those again, and whether one of these
        changes came late, so that it fills a placeholder in another data file.
        """
        local = sql.text(str(db.scratch / "changes from events.parquet"))
        with streams.view(
            db, "events", source.scan(self.reads, files, scratch=db.scratch if files else None)
        ):
            db.run(f"COPY ({self.query}) TO {local} ({LOCAL_PARQUET})")
        db.run(f"CREATE OR REPLACE TEMPORARY VIEW {view} AS FROM {local}")
        tests = {each.name: test for each in self.columns if self.keys and (test := _is_placeholder(each))}
        if not tests:
            return [], False
        (found,) = db.rows(f"SELECT {', '.join(f'bool_or({test})' for test in tests.values())} FROM {view}")
        filled = [name for name, has in zip(tests, found, strict=True) if has or name in known]
        if not filled:
            return [], False

        ranking = Ranking.of(self.keys, [POSITION, "_source_modified"], IS_DELETE, self.columns)
        keys, order = (", ".join(aliases(*each)) for each in (("k", ranking.keys), ("o", ranking.order)))
        ranked = ranking.select("NULL")
        values = ", ".join(
            f"{sql.name(name)} AS v{n}, {tests[name]} AS p{n}" for n, name in enumerate(filled)
        )
        # For each placeholder, the change that gives its value: the last with a real one, or a delete.
        givers = ", ".join(
            f"p{n}, last_value(CASE WHEN gone THEN {{'value': NULL, 'is_new': is_new}} "
            f"WHEN NOT p{n} THEN {{'value': v{n}, 'is_new': is_new}} END IGNORE NULLS) "
            f"OVER by_key AS giver{n}"
            for n in range(len(filled))
        )
        with streams.view(db, "events", source.scan(self.reads)):
            db.run(
                f"""CREATE OR REPLACE TABLE fills AS SELECT {_ROW}, is_new, {givers}
                FROM (SELECT {_ROW}, {ranked}, {values} FROM ({self.query}))
                SEMI JOIN (SELECT {ranked} FROM {view}) USING ({keys})
                LEFT JOIN (SELECT DISTINCT {_ROW}, true AS is_new FROM {view}) USING ({_ROW})
                WINDOW by_key AS (
                    PARTITION BY {keys} ORDER BY {order.replace(",", " NULLS FIRST,")}
                    ROWS UNBOUNDED PRECEDING
                ) QUALIFY {" OR ".join(f"p{n}" for n in range(len(filled)))}"""
            )
        is_late = " OR ".join(f"(p{n} AND giver{n}.is_new)" for n in range(len(filled)))
        replaced = ", ".join(
            f'CASE WHEN {tests[name]} THEN "all fills".giver{n}.value ELSE {sql.name(name)} END '
            f"AS {sql.name(name)}"
            for n, name in enumerate(filled)
        )
        db.run(
            f'CREATE OR REPLACE TEMPORARY VIEW {view} AS SELECT * EXCLUDE ("all fills") REPLACE ({replaced}) '
            f'FROM {local} LEFT JOIN (SELECT {_ROW}, fills AS "all fills" FROM fills WHERE is_new) '
            f"USING ({_ROW})"
        )
        return filled, bool(db.rows(f"SELECT 1 FROM fills WHERE is_new IS NULL AND ({is_late}) LIMIT 1"))


@dataclass(frozen=True)
class _Form:
    """One way in which the table holds events. Its SQL is null for an event of another form."""

    table: list[Field]
    prefix: str
    is_envelope: bool
    fields: list[Field]

    @property
    def op(self) -> str:
        if self.is_envelope:
            return self._text("op")
        return f"CASE WHEN lower({self._text('__deleted')}) = 'true' THEN 'd' ELSE {self._text('__op')} END"

    @property
    def position(self) -> str:
        """As text that sorts rightly. Where the log's position is not sent, the change's time stands in."""
        parts = [f"lpad(regexp_replace({self._source(name)}, '.*[.]', ''), 24, '0')" for name in _POSITION]
        time = f"lpad({self._source('ts_ms')}, 24, '0')"
        return f"coalesce(nullif(concat_ws('/', {', '.join(parts)}), ''), {time})"

    def value(self, column: Field) -> str:
        before, after, flat = (
            value_of(f"{self.prefix}{image}{column.name}", self.table, column.type)
            for image in ("before.", "after.", "")
        )
        if self.is_envelope:
            return f"CASE WHEN {self.op} = 'd' THEN {before} ELSE {after} END"
        return flat if paths.resolve(column.name, self.fields) else "NULL"

    def _source(self, name: str) -> str:
        if self.is_envelope:
            return self._text(f"source.{name}")
        return f"coalesce({self._text(f'__source_{name}')}, {self._text(f'__{name}')})"

    def _text(self, name: str) -> str:
        return value_of(self.prefix + name, self.table, "string")


def _forms(prefix: str, fields: list[Field], table: list[Field], has_events: bool) -> list[_Form]:
    """`has_events` unless these fields may be only what the path adds to events that are stored elsewhere."""
    names, forms = _names(fields), []
    if is_envelope := _has_envelope(fields):
        # Until there is a change that is no delete, the table may lack `after`.
        if not (image := _members("after" if "after" in names else "before", fields)):
            raise SettingsError(
                f"The column {prefix}after is text, so the source table's columns are not known. Give it a "
                "STRUCT type with `tidyload alter`."
            )
        forms.append(_Form(table, prefix, True, image))
    if names & _FLAT or (fields and has_events and not is_envelope):
        left_out = _ENVELOPE if is_envelope else set()
        own = [f for f in fields if not f.name.startswith("__") and f.name.lower() not in left_out]
        forms.append(_Form(table, prefix, False, own))
    return forms


def _has_envelope(fields: list[Field]) -> bool:
    """A flattened source table can have columns with an envelope's names."""
    names = _names(fields)
    if not (names >= {"op", "source"} and names & {"before", "after"}):
        return False
    if _names(_members("source", fields)) & {"connector", *_POSITION}:
        return True
    return not names & _FLAT and "after" in names and bool("before" in names or _members("after", fields))


def _is_wrapped(table: list[Field]) -> bool:
    """Whether `schema` and `payload` are Kafka Connect's, and not columns of a flattened source table."""
    names, payload = _names(table), _members("payload", table)
    if "schema" not in names:
        return False
    if _has_envelope(payload) or _names(payload) & _FLAT or names <= {"schema", "payload", *OWN_NAMES}:
        return True
    described = _names(_members("schema", table))
    return "type" in described and ("fields" in described or not names & _FLAT)


def _names(fields: list[Field]) -> set[str]:
    return {each.name.lower() for each in fields}


def _members(name: str, table: list[Field]) -> list[Field]:
    return next((at.type.fields for at in paths.resolve(name, table) if isinstance(at.type, StructType)), [])


def _is_placeholder(column: Field) -> str | None:
    """SQL that tests for the value that PostgreSQL's connector sends for a large, unchanged one."""
    name, texts = sql.name(column.name), ", ".join(map(sql.text, _PLACEHOLDER_TEXTS))
    if column in (*COLUMNS, *OWN_COLUMNS):
        return None
    if column.type == "string":
        return f"coalesce({name} IN ({texts}), false)"
    if column.type == "binary":
        return f"({name} IS NOT DISTINCT FROM encode('{_PLACEHOLDER}'))"
    if column.type == ArrayType("string"):
        return f"coalesce(len({name}) = 1 AND {name}[1] IN ({texts}), false)"
    if column.type in (ArrayType("integer"), ArrayType("long")):
        return f"({name} IS NOT DISTINCT FROM {list(_PLACEHOLDER.encode())})"
    return None

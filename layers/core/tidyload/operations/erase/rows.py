"""Finds the rows to erase, records them in the ledger, and rewrites the data files without them."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial

import duckdb
from msgspec import structs

from tidyload import aws
from tidyload.engine import Engine, sql, user_sql
from tidyload.errors import SettingsError, TableError
from tidyload.operations import NotInTable, Report, selection
from tidyload.operations.erase import loads
from tidyload.operations.erase.loads import Load
from tidyload.operations.erase.recorded import IS_RECORDED, ORIGIN, ROW_KEY, Recorded
from tidyload.operations.recover import losses
from tidyload.schema.columns import OWN_COLUMNS, RESCUED, Field
from tidyload.state import State
from tidyload.state.ledger import ErasedRows, Kind, Ledger
from tidyload.state.manifests import open_entries
from tidyload.state.records import File
from tidyload.table import position, streams
from tidyload.table.errors import table_errors
from tidyload.table.file_set import DataFile
from tidyload.table.origin_rows import count_rows
from tidyload.table.protocol import FILE_NUMBER, Origin, Snapshot, Transaction, from_files
from tidyload.table.rewrite import OLD_ROWS, Swap, rewrite, steps

NUMBERS_PER_OBJECT = 200_000
FILES_PER_OBJECT = 1000
_ORIGIN_COLUMNS = [column for column in OWN_COLUMNS if column.name != RESCUED]
_FOUND = (
    "_source_file AS uri, _source_etag AS etag, epoch_us(_source_modified) AS modified, "
    "epoch_us(_ingested_at) AS ingested_at, _source_row AS number"
)
_CHOSEN = "(FROM found SEMI JOIN chosen USING (data_file))"


@dataclass(frozen=True)
class FileRows:
    path: str | None  # None for rows that another engine wrote
    etag: str | None
    rows: int


@dataclass(frozen=True)
class Condition:
    """Chooses the rows to erase. It holds a person's data, so it never leaves this process."""

    sql: str  # true or false for a row, and never null
    columns: frozenset[str] = frozenset()  # those that it reads


class Eraser:
    """Erases the rows that meet the condition, and those of earlier erasures that the table still has."""

    def __init__(self, db: Engine, state: State, where: str | None, report: Report) -> None:
        self._db, self._state, self._where, self._report = db, state, where, report
        self.states = selection.sharing(state)
        self.recorded = Recorded(db, state.stream())
        self.files: list[FileRows] = []  # as last found
        self.origins: set[Origin] = set()  # of those rows
        self.data_files = 0  # that hold them
        self.snapshot: Snapshot | None = None
        self._numbers: dict[DataFile, int] = {}  # of those that have been searched
        self._matching: set[int] = set()
        self._fenced: set[str] = set()
        db.run(f"CREATE TABLE found AS SELECT 0 AS data_file, {_FOUND} FROM ({sql.no_rows(_ORIGIN_COLUMNS)})")

    def plan(self) -> Swap | None:
        """Search the table as it is now. Writes nothing."""
        for other in self.states[1:]:  # A state that is behind the table cannot say what a file has left.
            position.open_checked(other, other.stream(), record=False)
        stream, snapshot = position.open_writable(self._state, self._state.stream(), record=False)
        self.snapshot = snapshot
        if snapshot is None or (self._where is None and not self.recorded.origins):
            return None
        wanted = Condition("false")
        if self._where is not None:
            wanted = _bind(
                self._db, self._where, snapshot.columns, is_one_of_many=bool(self._state.table_name)
            )
        goes = f"({wanted.sql} OR {IS_RECORDED})" if self.recorded.origins else wanted.sql
        if not (files := self._search(snapshot, goes, wanted.columns)):
            return None
        self._db.run(f"CREATE OR REPLACE TABLE chosen AS SELECT unnest({[*files.values()]}) AS data_file")
        counts = self._db.rows(f"SELECT {ORIGIN}, count(*) FROM {_CHOSEN} GROUP BY ALL ORDER BY ALL")
        self.files = [FileRows(uri, etag, rows) for uri, etag, _, rows in counts]
        self.origins = {Origin(*row[:3]) for row in counts if None not in row[:2]}
        self.data_files, transaction = len(files), position.next_transaction(stream, snapshot)
        return Swap(
            snapshot,
            files,
            [transaction],
            select=f"FROM {_with_origin(OLD_ROWS, snapshot)} WHERE NOT {goes}",
            before_commit=lambda: self._record(transaction),
        )

    def erase(self) -> None:
        self.settle(check_all=False)  # for one that was cut short after its commit
        rewrite(
            self._db, self.plan, lambda done, of: self._report(f"Rewriting: {done:,} of {of:,} data files")
        )

    def settle(self, *, check_all: bool) -> list[str]:
        """Lower each file's expected rows by those that are now erased, and by no others.

        Returns the files that have more rows than that, which only the condition can find.
        """
        while True:  # until nothing changes, since another erasure may store an older count meanwhile
            self.recorded.refresh()
            found = loads.in_states(self.states, self.recorded.origins)
            unmatched, changed = list[str](), False
            for state in self.states:
                ours = {origin: load.file for origin, load in found.items() if load.state is state}
                lowered, more = self._lowered(state, ours, check_all=check_all)
                if lowered:
                    state.decisions.record_erasures(state.stream(), lowered)
                    losses.clean_again(state, {file.key for file in lowered})
                unmatched, changed = unmatched + more, changed or bool(lowered)
            if not changed:
                return sorted(unmatched)

    def _lowered(
        self, state: State, files: dict[Origin, File], *, check_all: bool
    ) -> tuple[list[File], list[str]]:
        wanted = {origin: self.recorded.rows_left(origin, file.ingested_at) for origin, file in files.items()}
        unsettled = {
            origin: file
            for origin, file in files.items()
            if check_all or ((rows := wanted[origin]) is not None and rows < file.expected_rows)
        }
        if not unsettled:
            return [], []
        stream, snapshot = position.open_checked(state, state.stream(), record=False)
        as_loaded = [replace(file, accepted_rows=None) for file in unsettled.values()]
        present, lowered, unmatched = losses.rows_left(state, stream, snapshot, as_loaded), [], []
        for origin, file in unsettled.items():
            left = wanted[origin]
            if left is None or present[file.id] > left:
                unmatched.append(origin.uri)
            if left is not None and (left := max(left, present[file.id])) < file.expected_rows:
                lowered.append(replace(file, accepted_rows=left))
        return lowered, unmatched

    @table_errors()
    def _search(self, snapshot: Snapshot, goes: str, needed: Iterable[str]) -> dict[DataFile, int]:
        """The data files that hold such rows, with their numbers in `found`. Each is read only once."""
        wanted = {*needed, *(column.name for column in _ORIGIN_COLUMNS)}
        columns = [column.name for column in snapshot.columns if column.name in wanted]
        rows, number = f"FROM {_with_origin('searched', snapshot)} WHERE {goes}", sql.name(FILE_NUMBER)
        uris = [origin.uri for origin in self.recorded.origins]
        within = from_files(uris) if self._where is None else None
        files = snapshot.files(within if "_source_file" in columns else None)

        def run(statement: str, some: list[DataFile]) -> list[tuple[int, ...]]:
            with streams.view(self._db, "searched", snapshot.scan(columns, some, positions=True)):
                return self._db.rows(statement)

        try:
            for step in steps(file for file in files if file not in self._numbers):
                self._report(f"Searching the table: {len(self._numbers):,} of {len(files):,} data files")
                first = len(self._numbers)
                run(f"INSERT INTO found SELECT {first} + {number}, {_FOUND} {rows}", step)
                self._numbers |= {file: first + place for place, file in enumerate(step)}
                # A row that a delete file hides, as after an UPDATE, is still in its data file.
                if masked := [file for file in step if file.position_deletes]:
                    whole = [structs.replace(file, position_deletes=()) for file in masked]
                    hits = run(f"SELECT DISTINCT {number} {rows}", whole)
                    self._matching |= {self._numbers[masked[place]] for (place,) in hits}
        except (duckdb.ConversionException, duckdb.InvalidInputException) as error:
            kind = SettingsError if isinstance(error, duckdb.ConversionException) else TableError
            raise kind(f"The search failed, and no row was erased. {_first_line(error)}") from None
        self._matching |= {each for (each,) in self._db.rows("SELECT DISTINCT data_file FROM found")}
        return {file: self._numbers[file] for file in files if self._numbers[file] in self._matching}

    def _record(self, transaction: Transaction) -> None:
        """Before the commit: the ledger gets the rows, and from then on their files are not read again."""
        self._report("Recording the rows")
        named = f"FROM {_CHOSEN} WHERE uri IS NOT NULL AND etag IS NOT NULL"
        times = self._db.rows(f"SELECT {ORIGIN}, max(ingested_at) {named} GROUP BY ALL")
        found = loads.up_to_date(self.states, {Origin(*row[:3]): row[3] for row in times})
        self.recorded.refresh()  # after the files, whose counts may be another erasure's
        self._db.run(
            f"CREATE OR REPLACE TABLE unrecorded AS {named} "
            f"AND {ROW_KEY} NOT IN (SELECT {ROW_KEY} FROM erased)"
        )
        self._write_entries(found, transaction)
        self.recorded.refresh()
        for state in self.states:
            files = [load.file for load in found.values() if load.state is state]
            aws.parallel_map(partial(state.decisions.index_erasure, is_erased=True), files)
            self._fence(state, files)

    def _write_entries(self, found: dict[Origin, Load], transaction: Transaction) -> None:
        new = (
            f"SELECT {ORIGIN}, count(DISTINCT number), count(*) - count(number) FROM unrecorded GROUP BY ALL"
        )
        counts = {Origin(*row[:3]): row[3:] for row in self._db.rows(new)}
        # Format 1 numbered no rows. Only a count tells whether those are new, or came back after an erasure.
        bare = {origin.uri for origin, (_, unnumbered) in counts.items() if unnumbered}
        counted = count_rows(self.snapshot, uris=bare) if bare and self.snapshot else ()
        present = {each.origin: each.rows for each in counted}
        result = self._db.connection.execute(
            f"SELECT {ORIGIN}, ingested_at, coalesce(list(DISTINCT number) FILTER (number IS NOT NULL), []) "
            f"FROM unrecorded GROUP BY {ORIGIN}, ingested_at, number // {NUMBERS_PER_OBJECT} "
            f"ORDER BY {ORIGIN}"
        )
        own = self._state.stream()
        authors = {own.uid: own} | {load.stream.uid: load.stream for load in found.values()}
        pages: dict[str, list[tuple[ErasedRows, File | None]]] = defaultdict(list)
        sizes: dict[str, int] = defaultdict(int)

        def write(uid: str) -> None:
            page, sizes[uid] = pages.pop(uid), 0
            files = list({file.id: file for _, file in page if file}.values())
            erased = [rows for rows, _ in page]
            Ledger(authors[uid]).append(
                Kind.ERASURE, files or None, transaction=transaction, erased_rows=erased
            )

        for *names, ingested_at, numbers in iter(result.fetchone, None):
            origin, file, base, uid = Origin(*names), None, None, own.uid
            if load := found.get(origin):
                (numbered, unnumbered), file, uid = counts[origin], load.file, load.stream.uid
                left, earlier = file.expected_rows, self.recorded.rows_left(origin, file.ingested_at)
                left = min(left, max(left, present.get(origin, 0)) - unnumbered)
                left = left if earlier is None else min(left, earlier)
                base = left + self.recorded.numbered(origin, file.ingested_at)
                file = replace(file, accepted_rows=max(left - numbered, 0))
            rows = ErasedRows(*origin, ingested_at, sorted(numbers), file.ingested_at if file else None, base)
            pages[uid].append((rows, file))
            sizes[uid] += len(numbers)
            if sizes[uid] >= NUMBERS_PER_OBJECT or len(pages[uid]) == FILES_PER_OBJECT:
                write(uid)
        for uid in list(pages):
            write(uid)

    def _fence(self, state: State, files: list[File]) -> None:
        """An open batch may have read the same bytes again, as a later upload. Abort such a batch."""
        stream, keys = state.stream(), {f"{state.name} {file.key}" for file in files} - self._fenced
        uploads = (entry for entry in open_entries(stream) if entry.latest and not entry.same_as_latest)
        if keys and any(f"{state.name} {entry.upload.key}" in keys for entry in uploads):
            position.fence(stream, stream.progress.batch)
        self._fenced |= keys


def _bind(db: Engine, text: str, columns: Sequence[Field], *, is_one_of_many: bool) -> Condition:
    """Raises SettingsError unless the text is a condition on one row with these columns."""
    query = user_sql.check_one_row(db, "--where", text)
    nodes = list(user_sql.nodes(query.tree["select_list"]))
    if any(node.get("class") in ("STAR", "POSITIONAL_REFERENCE") for node in nodes):
        raise SettingsError("--where must name its columns.")
    known = {column.name.lower(): column.name for column in columns}
    parameters = _names([node["lhs"] for node in nodes if node.get("class") == "LAMBDA"])
    named = _names(query.tree["select_list"])
    used = [known[name] for name in named if name in known]
    try:
        (result,) = db.columns(f"SELECT ({query.text}) FROM ({sql.no_rows(columns)})")
    except duckdb.Error as error:
        lacking = next((named[name] for name in named if name not in known and name not in parameters), None)
        if lacking is None or not isinstance(error, duckdb.BinderException):
            raise SettingsError(f"--where: {_first_line(error)}") from None
        # To pass over this table would leave the rows that the other alternative finds.
        if is_one_of_many and used and any(node.get("type") == "CONJUNCTION_OR" for node in nodes):
            raise SettingsError(
                f"The table has the column {used[0]}, but not {lacking}. Erase by each side of OR in turn."
            ) from None
        raise NotInTable(f"The table has no column {lacking}. Text goes in single quotes.", lacking) from None
    if result.type != "boolean":
        raise SettingsError("--where must be true or false for a row, as in: customer_id = '42'")
    is_rescued = any(node.get("function_name") == "rescued" for node in nodes)
    return Condition(f"coalesce(({query.text}), false)", frozenset(used + [RESCUED] * is_rescued))


def _first_line(error: duckdb.Error) -> str:
    return str(error).splitlines()[0]


def _names(tree: object) -> dict[str, str]:
    """The columns that a parse tree names, by their names in lower case."""
    first = (node["column_names"][0] for node in user_sql.nodes(tree) if node.get("class") == "COLUMN_REF")
    return {name.lower(): name for name in first}


def _with_origin(rows: str, snapshot: Snapshot) -> str:
    """The rows, with null for each origin column that the table lacks."""
    names = {column.name for column in snapshot.columns}
    lacking = (column for column in _ORIGIN_COLUMNS if column.name not in names)
    return f"(SELECT *{''.join(f', NULL::{sql.type_name(c.type)} AS {c.name}' for c in lacking)} FROM {rows})"

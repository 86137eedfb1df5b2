"""The steps of an update. Each reads a bounded set of data files, and records its work in the draft.

First, each step turns some of the stream's rows into changes, writes those that win, and notes which of the
derived table's rows they supersede. Only keys and sequences are compared, so a table's width costs no memory.
Then, each step rewrites some data files without their superseded rows.
"""

from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from tidyload import aws
from tidyload.deriving.ranking import Ranking, aliased, aliases, tie_breaker
from tidyload.deriving.stored import Draft, Mark, StoredTable
from tidyload.deriving.transform import SOURCE, Transform
from tidyload.engine import LOCAL_PARQUET, Engine, sql
from tidyload.schema.columns import Field
from tidyload.table import rewrite, streams, writer
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.protocol import FILE_NUMBER, ROW_POSITION, Commit, Origin, Snapshot

FILE_BYTES = 32 << 20  # Small files keep down what an update of a Delta table rewrites.
MAX_DELETE_NOTES = 20
MAX_POSITION_DELETES = 2_000_000  # They are held in memory. So many changes are better served by a rewrite.
FILE_VERSION = ["_source_file", "_source_etag", "_source_modified"]
_CHANGE, _DELETE = -1, -2  # in place of a data file's number: a new row, and a remembered delete
_NUMBER = '"row number"'  # No column's name has a space.

Recorded = Callable[[Collection[str]], list[Origin]]
"""The state's latest versions: of these files, and of those that may have changed with no new rows."""


class NeedsRebuild(Exception):
    """The new rows turn out to change what earlier rows give."""


def latest_versions(db: Engine, versions: str, recorded: list[Origin]) -> str:
    """Each file's latest version among those of a query and those in the state, which wins a tie."""
    db.load("recorded", [Field("uri", "string"), Field("etag", "string"), Field("at", "long")], recorded)
    # The rows' times have lost their microseconds if Athena's OPTIMIZE has rewritten them.
    return f"""
        WITH found AS (SELECT DISTINCT k0, k1, k2 FROM ({versions})),
        known AS (
            SELECT uri, etag, CAST(make_timestamp("at") AS TIMESTAMPTZ) AS given, max(k2) AS stored
            FROM recorded
            LEFT JOIN found ON k0 = uri AND k1 = etag AND epoch_us(k2) IN ("at", "at" - "at" % 1000)
            GROUP BY ALL
        )
        SELECT k0, k1, k2 FROM (
            SELECT k0, k1, k2, k2 AS given, false AS recorded FROM found
            UNION ALL SELECT uri, etag, coalesce(stored, given), given, true FROM known
        )
        QUALIFY row_number() OVER (PARTITION BY k0 ORDER BY given DESC NULLS LAST, recorded DESC, k1 DESC) = 1
    """


def same_version(left: str, right: str) -> str:
    """A condition for joining two tables that have the columns of FILE_VERSION as k0, k1 and k2."""
    return " AND ".join(f"{left}.{key} IS NOT DISTINCT FROM {right}.{key}" for key in ("k0", "k1", "k2"))


@contextmanager
def scanned(
    db: Engine,
    view: str,
    table: Snapshot,
    columns: list[str] | None,
    files: list[DataFile] | None,
    positions: bool = False,
) -> Iterator[None]:
    """Defines a view for one scan. A step's files may be downloaded, unless that is only to locate keys."""
    may_download = files is not None and (columns is None or not positions)
    with TemporaryDirectory(dir=db.scratch) as folder:
        rows = table.scan(columns, files, positions=positions, scratch=Path(folder) if may_download else None)
        with streams.view(db, view, rows):
            yield


@contextmanager
def source_rows(
    db: Engine,
    transform: Transform,
    source: Snapshot,
    files: list[DataFile] | None,
    mark: Mark,
    *,
    is_complete: bool,
) -> Iterator[None]:
    """Defines SOURCE for one scan. `is_complete` if all the other data files are being read too."""
    view, counted = "unselected_rows", mark.selection.condition(db) if mark.selection else "true"
    with ExitStack() as scan:
        if transform.events:
            mark.placeholder_columns, changes_earlier_rows = transform.events.define(
                db, view, source, files, mark.placeholder_columns
            )
            if changes_earlier_rows and not is_complete:
                raise NeedsRebuild
        else:
            scan.enter_context(scanned(db, view, source, transform.reads, files))
        db.run(f"CREATE OR REPLACE TEMPORARY VIEW {SOURCE} AS FROM {view} WHERE {counted}")
        yield


class Steps:
    def __init__(
        self, db: Engine, stored: StoredTable, transform: Transform, target: Snapshot, draft: Draft
    ) -> None:
        self._db, self._stored, self._transform, self._target = db, stored, transform, target
        self._draft, self._notes = draft, dict[str, Path]()
        # With a data file's path, these values tell its rows apart well enough to remove some.
        self._identity = transform.ranking.keys if transform.ranking else FILE_VERSION
        self._keys = ", ".join(aliases("k", self._identity))
        empty = f"SELECT '' AS path, 0::BIGINT AS position, {aliased('k', self._identity)}"
        rows = self._read_notes([draft.superseded]) if draft.superseded else None
        db.run(f"CREATE TABLE superseded AS {rows or f'{empty} FROM ({sql.no_rows(transform.columns)})'}")

    def read_source(self, source: Snapshot, recorded: Recorded) -> None:
        """Apply the next of the stream's data files, or only the state's versions if there are none."""
        transform, db, draft = self._transform, self._db, self._draft
        files = next(rewrite.steps(draft.to_read), [])
        zeros = writer.negative_zeros(transform.columns)
        with source_rows(db, transform, source, files, draft.mark, is_complete=draft.is_rebuild):
            if transform.ranking or transform.latest_versions_only:
                changes = self._write_local(
                    f"SELECT *, row_number() OVER () AS {_NUMBER} FROM ({transform.query})"
                )
            else:
                changes = None
                draft.mark.has_negative_zero |= bool(zeros)  # Finding out would cost more than it saves.
                self._add(transform.query)
        if changes:
            db.run(f"CREATE OR REPLACE VIEW changes AS FROM {sql.text(str(changes))}")
            if zeros and not draft.mark.has_negative_zero:
                draft.mark.has_negative_zero = writer.holds_negative_zero(db, "changes", transform.columns)
            self._add(
                self._last_rows(transform.ranking) if transform.ranking else self._latest_files(recorded)
            )
            changes.unlink()
        del draft.to_read[: len(files)]

    def files_to_rewrite(self) -> list[DataFile]:
        """In Iceberg, a committed file that keeps most of its rows gets position deletes instead."""
        counts = dict(self._db.rows("SELECT path, count(*) FROM superseded GROUP BY path"))
        by_position = self._target.deletes_by_position and sum(counts.values()) <= MAX_POSITION_DELETES
        new = {part.path for part in self._draft.added}
        touched = [file for file in self._held_files() if file.path in counts] if counts else []
        return [f for f in touched if not by_position or f.path in new or 2 * counts[f.path] >= (f.rows or 0)]

    def rewrite_files(self) -> None:
        """Rewrite the next data files without their superseded rows."""
        db, draft, new = self._db, self._draft, {part.path for part in self._draft.added}
        files = next(rewrite.steps(FileSet(self.files_to_rewrite())), [])
        with self._held_rows(files, None):
            gone = f"SELECT file, {self._keys} FROM superseded_here"
            self._add(self._joined("held_rows", [sql.name(FILE_NUMBER), *self._identity], "ANTI", gone))
        db.run("DELETE FROM superseded WHERE path IN (SELECT path FROM held_files)")
        paths = {file.path for file in files}
        draft.added = [part for part in draft.added if part.path not in paths]
        draft.removed += [file for file in files if file.path not in new]

    def save(self) -> None:
        self._draft.superseded = self._write_note("FROM superseded")
        self._stored.save(self._draft)

    def change(self) -> Commit | None:
        """What to commit, once no step is left. None if a compaction has replaced a file that it needs."""
        draft, snapshot = self._draft, self._stored.snapshot
        assert snapshot is not None
        if draft.is_rebuild:
            return Commit([], add=draft.added, remove=snapshot.files())
        positions = dict(self._db.rows("SELECT path, list(position) FROM superseded GROUP BY path"))
        live = {file.path: file for file in snapshot.files()} if positions or draft.removed else {}
        if positions.keys() - live.keys() or any(live.get(each.path) != each for each in draft.removed):
            return None
        deleted = {live[path]: sorted(some) for path, some in positions.items()}
        return Commit([], add=draft.added, remove=draft.removed, delete_rows=deleted)

    def _last_rows(self, ranking: Ranking) -> str:
        """Rank the changes against the table's rows and its remembered deletes. Returns those to add."""
        db, mark, columns = self._db, self._draft.mark, self._transform.columns
        ((keyless, unnumbered),) = db.rows(
            f"SELECT count(*) FILTER (NOT ({ranking.has_key})), count(*) - count(_source_row) FROM changes"
        )
        mark.keyless_rows += keyless
        tie = tie_breaker(columns) if unnumbered else "NULL::VARCHAR"
        db.run(
            f"CREATE OR REPLACE TABLE rivals AS SELECT {_CHANGE} AS file, {_NUMBER} AS position, "
            f"{ranking.select(tie)} FROM changes WHERE {ranking.has_key}"
        )
        same_key = f"SEMI JOIN rivals USING ({self._keys})"
        files = self._held_files("rivals", ranking.first_key)
        with self._held_rows(files, None if unnumbered else ranking.reads):
            held = f"SELECT {self._place}, {replace(ranking, is_delete='false').select(tie)} FROM held_rows"
            db.run(
                f"INSERT INTO rivals FROM ({held}) {same_key} "
                f"ANTI JOIN superseded_here USING (file, {self._keys})"
            )
        if mark.deletes:
            deletes = self._read_notes(mark.deletes)
            db.run(f"INSERT INTO rivals SELECT {_DELETE}, NULL, * FROM ({deletes}) {same_key}")
        db.run(
            f"CREATE OR REPLACE TABLE ranked AS SELECT file, position, {self._keys}, gone, "
            f"{ranking.is_last} AS is_last FROM rivals"
        )
        self._supersede("FROM ranked WHERE NOT is_last")
        new = f"FROM ranked WHERE file = {_CHANGE} AND is_last"
        if db.rows(f"SELECT 1 {new} AND gone LIMIT 1"):
            deletes = f"FROM rivals SEMI JOIN ({new} AND gone) USING (file, position)"
            self._remember(f"SELECT * EXCLUDE (file, position, tie), NULL::VARCHAR AS tie {deletes}", ranking)
        return self._joined("changes", [_NUMBER], "SEMI", f"SELECT position {new} AND NOT gone")

    def _latest_files(self, recorded: Recorded) -> str:
        """Find the latest version of each file that has changed. Returns the changes that belong to one."""
        db, origin = self._db, aliased("k", FILE_VERSION)
        db.run(f"CREATE OR REPLACE TABLE versions AS SELECT DISTINCT {origin} FROM changes")
        known = recorded({uri for (uri,) in db.rows("SELECT k0 FROM versions")})
        db.run(f"CREATE OR REPLACE TABLE latest AS {latest_versions(db, 'FROM versions', known)}")
        with self._held_rows(self._held_files("latest", "_source_file"), FILE_VERSION):
            held = f"FROM (SELECT {self._place}, {origin} FROM held_rows) SEMI JOIN latest USING (k0)"
            db.run(f"CREATE OR REPLACE TABLE held AS SELECT DISTINCT * {held}")
        every = "FROM versions UNION ALL SELECT k0, k1, k2 FROM held"
        db.run(f"CREATE OR REPLACE TABLE latest AS {latest_versions(db, every, known)}")
        self._supersede(
            f"FROM held ANTI JOIN latest ON {same_version('held', 'latest')} "
            f"ANTI JOIN superseded_here AS gone ON gone.file = held.file AND {same_version('held', 'gone')}"
        )
        return self._joined("changes", FILE_VERSION, "SEMI", "FROM latest")

    def _joined(self, rows: str, values: list[str], kind: str, others: str) -> str:
        """The rows whose values are (SEMI) or are not (ANTI) a row of `others`."""
        names = [f'"other {number}"' for number in range(len(values))]
        same = " AND ".join(f"{a} IS NOT DISTINCT FROM {b}" for a, b in zip(values, names, strict=True))
        join = f'{kind} JOIN ({others}) AS "other rows"({", ".join(names)}) ON {same}'
        return f"SELECT {sql.names(self._transform.columns)} FROM {rows} {join}"

    def _supersede(self, rows: str) -> None:
        selected = f"SELECT path, position, {self._keys} FROM ({rows}) JOIN held_files USING (file)"
        self._db.run(f"INSERT INTO superseded {selected}")

    def _remember(self, deletes: str, ranking: Ranking) -> None:
        """A remembered delete keeps an older change that arrives late from bringing its key back."""
        mark = self._draft.mark
        if len(mark.deletes) >= MAX_DELETE_NOTES:
            deletes = f"FROM ({deletes} UNION ALL {self._read_notes(mark.deletes)}) QUALIFY {ranking.is_last}"
            mark.deletes = []
        mark.deletes = [*mark.deletes, self._write_note(deletes)]

    def _add(self, rows: str) -> None:
        draft, target = self._draft, self._target
        is_rewritten = self._transform.ranking and not target.deletes_by_position
        draft.added += writer.write_rows(
            self._db,
            rows,
            target,
            FILE_BYTES,
            codec=writer.QUICKEST if is_rewritten else writer.QUICK,
            has_negative_zero=draft.mark.has_negative_zero,
        )

    def _held_files(self, keys: str = "", first_key: str | None = None) -> list[DataFile]:
        """The data files as the draft has them, less those whose statistics rule out a table's keys."""
        within = None
        if first_key:
            ((low, high),) = self._db.rows(f"SELECT min(k0), max(k0) FROM {keys}")
            if low is None:
                return []
            within = {first_key: [(low, high)]}
        removed, draft = {file.path for file in self._draft.removed}, self._draft
        committed = () if draft.is_rebuild else self._target.files(within)
        added = [DataFile.of(part, self._target.layout) for part in draft.added]
        return [file for file in committed if file.path not in removed] + added

    @contextmanager
    def _held_rows(self, files: list[DataFile], columns: list[str] | None) -> Iterator[None]:
        """Defines `held_rows`, and `superseded_here` with each file's number in place of its path."""
        db, numbered = self._db, enumerate(file.path for file in files)
        db.load("held_files", [Field("file", "integer"), Field("path", "string")], numbered)
        db.run("CREATE OR REPLACE VIEW superseded_here AS FROM superseded JOIN held_files USING (path)")
        with scanned(db, "held_rows", self._target, columns, files, positions=True):
            yield

    @property
    def _place(self) -> str:
        position = sql.name(ROW_POSITION) if self._target.deletes_by_position else "NULL::BIGINT"
        return f"{sql.name(FILE_NUMBER)} AS file, {position} AS position"

    def _write_local(self, rows: str) -> Path:
        path = self._db.new_path(".parquet")
        self._db.run(f"COPY ({rows}) TO {sql.text(str(path))} ({LOCAL_PARQUET})")
        return path

    def _write_note(self, rows: str) -> str:
        name = self._stored.upload(path := self._write_local(rows))
        self._notes[name] = path
        return name

    def _read_notes(self, names: list[str]) -> str:
        missing = {name: self._db.new_path(".parquet") for name in names if name not in self._notes}
        aws.parallel_map(lambda name: self._stored.download(name, missing[name]), missing)
        self._notes |= missing
        return " UNION ALL ".join(f"FROM {sql.text(str(self._notes[name]))}" for name in names)

"""Brings one derived table up to a version of the stream's table, in one commit, or compares it with one.

Rows that were only appended are applied to the table as it is. Anything else that happened to the stream's
table (a reload, a delete, an alter) can bring an earlier row back, so everything is then derived anew.
"""

import hashlib
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache
from typing import NamedTuple

import duckdb
from msgspec.structs import replace

from tidyload import engine
from tidyload.deriving import steps
from tidyload.deriving.definition import Definition
from tidyload.deriving.latest_versions import RecordedVersions
from tidyload.deriving.ranking import aliased, tie_breaker
from tidyload.deriving.steps import NeedsRebuild, Steps
from tidyload.deriving.stored import Draft, Mark, Selection, StoredTable
from tidyload.deriving.transform import SOURCE, Transform, bind
from tidyload.engine import Engine, sql, user_sql
from tidyload.errors import CommitConflict, SettingsError, TidyloadError
from tidyload.schema.columns import ColumnConflict, Field, merge
from tidyload.table import rewrite, streams
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.protocol import Origin, Snapshot, from_files

SAVE_SECONDS = 240  # at most this much work is lost when an update dies


class RowError(TidyloadError):
    """The SQL failed on some row. The message can quote its values, and `summary` does not."""

    def __init__(self, title: str, error: Exception) -> None:
        self.summary = f"The SQL of {title} failed with a {type(error).__name__}."
        if isinstance(error, duckdb.OutOfMemoryException):
            self.summary = (
                f"The rows of {title} are too wide to fit in memory. Use a derived table whose select gives "
                "fewer columns or smaller values."
            )
        super().__init__(f"{self.summary} {str(error).splitlines()[0]}")


class Mismatch(NamedTuple):
    """How a derived table's rows from one file differ from what the stream's table implies."""

    uri: str | None
    missing_rows: int
    extra_rows: int


@dataclass(frozen=True)
class Updated:
    mark: Mark
    rebuilt: bool = False
    rows_written: int = 0
    files_replaced: int = 0
    is_finished: bool = True  # If not, nothing was committed, and the next update goes on with it.
    was_resumed: bool = False

    def after(self, earlier: "Updated") -> "Updated":
        """The two updates as one."""
        counts = self.rows_written + earlier.rows_written, self.files_replaced + earlier.files_replaced
        return Updated(self.mark, self.rebuilt or earlier.rebuilt, *counts, self.is_finished)


@contextmanager
def confined_engine(definition: Definition) -> Iterator[Engine]:
    try:
        with engine.connect() as db:
            user_sql.confine(db)
            # A join holds its right side in memory, and the SQL here puts the narrow side there.
            db.run("SET disabled_optimizers = 'join_order,build_side_probe_side'")
            db.run("SET preserve_insertion_order = false")
            yield db
    except duckdb.Error as error:
        raise RowError(definition.title, error) from None


def transform_of(db: Engine, definition: Definition, source: Snapshot) -> tuple[Transform, str]:
    """The table's SQL for this version of the stream's table, and the hash that a mark records of it."""
    transform = bind(db, definition.stream.spec, definition.options, source.columns, definition.is_rejects)
    described = repr(
        (source.id, definition.digest, transform.depends_on, transform.events and transform.events.keys)
    )
    return transform, hashlib.sha256(described.encode()).hexdigest()[:16]


def follow(
    stored: StoredTable,
    source: Snapshot,
    batch: int,
    versions: RecordedVersions,
    selection: Selection | None = None,
    *,
    rebuild: bool = False,
    should_stop: Callable[[], bool] = lambda: False,
) -> Updated:
    """`source` has the batches up to `batch`. A saved draft is finished first, and may end at an earlier
    version. Raises CommitConflict."""
    try:
        with confined_engine(stored.definition) as db:
            resumed = None if rebuild else _resume(db, stored, source)
            start = resumed or _begin(db, stored, source, batch, selection, rebuild)
            return _carry_out(db, stored, start, versions, should_stop)
    except NeedsRebuild:  # which a rebuild never raises
        return follow(stored, source, batch, versions, selection, rebuild=True, should_stop=should_stop)


class _Start(NamedTuple):
    draft: Draft
    source: Snapshot
    transform: Transform
    target: Snapshot  # the derived table, with the columns that it will have
    is_resumed: bool


def _carry_out(
    db: Engine,
    stored: StoredTable,
    start: _Start,
    versions: RecordedVersions,
    should_stop: Callable[[], bool],
) -> Updated:
    """Take the draft's steps, and commit it."""
    draft, source, transform, target, is_resumed = start
    if not draft.is_rebuild and draft.mark == stored.mark and not stored.has_leftovers:
        return Updated(draft.mark)

    everything = cache(lambda: versions.up_to(draft.mark.batch))

    def recorded(uris: Collection[str]) -> list[Origin]:
        if draft.is_rebuild or stored.mark is None:
            return [origin for origin in everything() if origin.uri in uris]
        found = versions.between(stored.mark.batch, draft.mark.batch, uris)
        return everything() if found is None else found

    work, saved = Steps(db, stored, transform, target, draft), time.monotonic()
    # A file whose latest version is empty brings no data file, and still takes its rows away.
    if draft.to_read or (transform.latest_versions_only and not is_resumed):
        work.read_source(source, recorded)
    elif is_resumed:
        work.rewrite_files()
    while draft.to_read or work.files_to_rewrite():
        stops = should_stop()
        if stops or time.monotonic() > saved + SAVE_SECONDS:
            work.save()
            saved = time.monotonic()
        if stops:
            return Updated(draft.mark, draft.is_rebuild, is_finished=False)
        if draft.to_read:
            work.read_source(source, recorded)
        else:
            work.rewrite_files()

    change = work.change()
    is_old = time.time() > draft.began + SAVE_SECONDS
    if change is None or (is_old and rewrite.first_missing(target, draft.added)):
        stored.discard_draft()
        raise CommitConflict("Maintenance has replaced or deleted a data file that the update needs.")
    stored.commit(target, change, draft.mark)
    written = sum(map(target.layout.rows_in, draft.added))
    return Updated(draft.mark, draft.is_rebuild, written, len(change.remove), was_resumed=is_resumed)


def _begin(
    db: Engine, stored: StoredTable, source: Snapshot, batch: int, selection: Selection | None, rebuild: bool
) -> _Start:
    transform, definition = transform_of(db, stored.definition, source)
    target, old = stored.prepared(transform.columns), stored.mark
    rebuild = rebuild or bool(selection and old and not selection.counts_like(old.selection))
    files = None if rebuild else _appended(stored, source, transform, definition)
    if files is None or old is None:
        target = stored.altered(target, transform.columns)
        mark = Mark(
            definition=definition,
            settings=stored.definition.digest,
            version=source.version,
            batch=batch,
            selection=selection,
            sql_reads=list(transform.depends_on),
        )
    else:
        mark = replace(old, version=source.version, batch=batch, selection=selection)
        wanted = merge(target.columns, transform.columns)
        if lacking := [each for each in wanted if each not in target.columns]:
            target.add_columns(lacking, None)
            target = stored.reopen()
    draft = Draft(
        mark=mark,
        is_rebuild=files is None,
        based_on=(target.id, stored.transaction),
        layout=target.layout.encode(),
        began=time.time(),
        to_read=list(_to_read(source, files, selection)),
    )
    return _Start(draft, source, transform, target, is_resumed=False)


def _to_read(source: Snapshot, appended: list[DataFile] | None, selection: Selection | None) -> FileSet:
    if selection is None or selection.since is not None:
        return source.files() if appended is None else FileSet(appended)
    # A snapshot is built whole, so rows that are appended later are never its own.
    uris = [origin.uri for origin in selection.origins] if appended is None else []
    return source.files(from_files(uris)) if uris else FileSet()


def _resume(db: Engine, stored: StoredTable, source: Snapshot) -> _Start | None:
    if not (stored.snapshot and (draft := stored.draft()) and (then := source.at(draft.mark.version))):
        return None
    if not _holds(source.columns, then.columns):  # The draft may have values that have since been dropped.
        return None
    try:
        transform, definition = transform_of(db, stored.definition, then)
    except SettingsError:  # The options have changed, and need a column that came later.
        return None
    if definition != draft.mark.definition:
        return None
    target = stored.snapshot.altered(transform.columns) if draft.is_rebuild else stored.snapshot
    if target.layout.encode() != draft.layout:
        return None
    return _Start(draft, then, transform, target, is_resumed=True)


def _appended(
    stored: StoredTable, source: Snapshot, transform: Transform, definition: str
) -> list[DataFile] | None:
    """The data files that the derived table lacks. None if it must be rebuilt."""
    if not (stored.mark and stored.snapshot and stored.mark.definition == definition):
        return None
    if not _holds(transform.columns, stored.snapshot.columns):
        return None
    return source.appended_since(stored.mark.version)


def _holds(wide: list[Field], narrow: list[Field]) -> bool:
    """Whether `wide` has every column and nested field of `narrow`, with the same type."""
    try:
        return merge(wide, narrow) == wide
    except ColumnConflict:
        return False


def is_behind(stored: StoredTable, source: Snapshot, batch: int) -> bool:
    """Whether rows or batches have come or gone since its last update. A compaction does not count."""
    with confined_engine(stored.definition) as db:
        files = _appended(stored, source, *transform_of(db, stored.definition, source))
        if files is None or stored.mark is None or stored.mark.batch < batch:
            return True
        ours = f"starts_with(_source_file, {sql.text(stored.definition.stream.spec.source.uri)})"
        with streams.view(db, SOURCE, source.scan(["_source_file"], files)):
            return bool(db.rows(f"FROM {SOURCE} WHERE {ours} LIMIT 1"))


def mismatches(stored: StoredTable, source: Snapshot, versions: RecordedVersions) -> list[Mismatch]:
    """Derive it anew, in one pass, from the version that it has reached, and compare."""
    mark, snapshot = stored.mark, stored.snapshot
    if not (mark and snapshot and (then := source.at(mark.version))):
        return []
    with confined_engine(stored.definition) as db:
        transform, definition = transform_of(db, stored.definition, then)
        if definition != mark.definition:
            return []
        # An update that died can have added columns, and no rows yet.
        columns = [each for each in transform.columns if each in snapshot.columns]
        digest = f"_source_file AS uri, hash({sql.names(columns)}) AS digest"
        ranking, wanted = transform.ranking, "FROM given"
        selected = f"SELECT {digest}, {aliased('k', steps.FILE_VERSION)} FROM ({transform.query})"
        if ranking:
            ranked = ranking.select(tie_breaker(transform.columns))
            selected = f"SELECT {digest}, {ranked} FROM ({transform.query}) WHERE {ranking.has_key}"
            wanted = f"FROM (FROM given QUALIFY {ranking.is_last}) WHERE NOT gone"
        with steps.source_rows(db, transform, then, None, mark, is_complete=True):
            db.run(f"CREATE TABLE given AS {selected}")
        if transform.latest_versions_only:
            latest = steps.latest_versions(db, "FROM given", versions.up_to(mark.batch))
            wanted = f"FROM given SEMI JOIN ({latest}) AS latest ON {steps.same_version('given', 'latest')}"
        with streams.view(db, "held_rows", snapshot.scan([each.name for each in columns])):
            held = f"SELECT {digest}, -1 FROM (SELECT {sql.casts(columns)} FROM held_rows)"
            both = f"SELECT uri, digest, 1 AS n FROM ({wanted}) UNION ALL {held}"
            found = db.rows(
                "SELECT uri, sum(greatest(n, 0)), sum(greatest(-n, 0)) "
                f"FROM (SELECT uri, sum(n) AS n FROM ({both}) GROUP BY uri, digest) "
                "WHERE n <> 0 GROUP BY uri ORDER BY uri"
            )
    return [Mismatch(*row) for row in found]

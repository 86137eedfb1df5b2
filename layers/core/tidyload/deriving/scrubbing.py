"""Takes erased rows and dropped columns out of a derived table that cannot be updated.

It runs none of the table's SQL. Where it cannot tell what was made of a value, it removes more than that.
The next update that succeeds builds the table anew.
"""

from collections.abc import Collection, Sequence

from msgspec.structs import replace

from tidyload.config.altered import envelopes
from tidyload.config.derived import CURRENT
from tidyload.config.spec import StreamSpec
from tidyload.deriving import steps
from tidyload.deriving.definition import Definition
from tidyload.deriving.following import confined_engine
from tidyload.deriving.stored import Mark, StoredTable
from tidyload.deriving.transform import ORIGIN
from tidyload.engine import Engine, sql
from tidyload.schema.column_names import folded
from tidyload.schema.columns import RESCUED, Field
from tidyload.schema.paths import is_within
from tidyload.state.manifests import Part
from tidyload.state.records import Stream
from tidyload.table import rewrite, streams, table_of, writer
from tidyload.table.conflicts import retry_conflicts
from tidyload.table.file_set import FileSet
from tidyload.table.origin_rows import OriginIndex
from tidyload.table.protocol import Commit, from_files


def scrub(table: Definition, uris: Collection[str], dropped: Sequence[str]) -> None:
    """Remove these files' rows that the stream's table no longer has, and these columns or nested fields."""
    retry_conflicts(lambda: _scrub(StoredTable(table), uris, dropped))


def spellings(spec: StreamSpec, dropped: Sequence[str]) -> set[str]:
    """The folded names, also as they are called outside Debezium's envelope."""
    prefixes = ["", *(f"{name}." for name in envelopes(spec))]
    return {folded(name).removeprefix(prefix) for name in dropped for prefix in prefixes}


def _scrub(stored: StoredTable, uris: Collection[str], dropped: Sequence[str]) -> None:
    if (snapshot := stored.snapshot) is None:
        return
    table, mark = stored.definition, stored.mark or Mark(definition="", settings="", version=0, batch=0)
    if stored.mark is None and table.name != CURRENT:  # Its notes are lost.
        mark.sql_reads = ["*"]
    names, files = spellings(table.stream.spec, dropped), snapshot.files()
    is_computed = any(
        used in ("*", RESCUED) or is_within(used, name) or is_within(name, used)
        for used in mark.sql_reads
        for name in names
    )
    kept = [each for each in snapshot.columns if folded(each.name) not in names]
    target, added = snapshot.altered(kept) if kept != snapshot.columns else snapshot, list[Part]()
    # A placeholder is filled from an earlier row, which may be one of the erased.
    if not (is_computed or (uris and mark.placeholder_columns)):
        with confined_engine(table) as db:
            if not names:  # A row that a position delete hides is still in its data file.
                touched = OriginIndex(db, uris).origins(snapshot) if uris else {}
                files = FileSet(file for file in files if file in touched or file.position_deletes)
            values = ", ".join(_value(each, names) for each in kept)
            query = f"SELECT {values} FROM old_rows WHERE {_is_left(db, table.stream, uris)}"
            for some in rewrite.steps(files):
                with steps.scanned(db, "old_rows", snapshot, None, some):
                    added += writer.write_rows(db, query, target, steps.FILE_BYTES)
    # Even with no rows to remove, the commit stops an update that read them from landing later.
    stored.commit(target, Commit([], add=added, remove=files), replace(mark, definition="", deletes=[]))


def _value(column: Field, dropped: set[str]) -> str:
    """A column that may hold a dropped value inside it becomes null."""
    is_cleared = any(column.name == RESCUED or is_within(name, folded(column.name)) for name in dropped)
    return f"{'NULL AS ' * is_cleared}{sql.name(column.name)}"


def _is_left(db: Engine, stream: Stream, uris: Collection[str]) -> str:
    """SQL for whether a row is from another file, or is still in the stream's table."""
    if not uris:
        return "true"
    db.load("erased_files", [Field("uri", "string")], ([uri] for uri in uris))
    is_erased_from, columns = "_source_file IN (FROM erased_files)", [each.name for each in ORIGIN]
    source = table_of(stream.spec).snapshot()
    if source is None or not {each.name for each in source.columns}.issuperset(columns):
        return f"NOT {is_erased_from}"
    # Null for a row with no number, which cannot be told from the file's others.
    row = "_source_file || ' ' || _source_etag || ' ' || epoch_us(_ingested_at) || ' ' || _source_row"
    with streams.view(db, "data", source.scan(columns, within=from_files(uris))):
        db.run(f"CREATE TABLE rows_left AS SELECT {row} FROM data WHERE {is_erased_from}")
    return f"NOT {is_erased_from} OR {row} IN (FROM rows_left)"

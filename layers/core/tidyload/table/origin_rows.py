"""Finds and counts a table's rows by the source file that they came from."""

from collections.abc import Collection, Iterator, Sequence

from tidyload import engine
from tidyload.engine import Engine, sql
from tidyload.schema.columns import RESCUED, Field
from tidyload.table import streams
from tidyload.table.errors import table_errors
from tidyload.table.file_set import DataFile
from tidyload.table.protocol import FILE_NUMBER, Origin, RowCount, Snapshot, from_files

_ORIGIN_COLUMNS = ["_source_file", "_source_etag", "_source_modified"]
_LAST_TEXT = "\U0010ffff" * 256  # sorts after the rest of any S3 key
_LISTED = [Field("uri", "string"), Field("etag", "string"), Field("modified", "long")]


def count_rows(
    snapshot: Snapshot,
    *,
    uris: Collection[str] | None = None,
    prefix: str = "",
    ingested: Sequence[tuple[int, int]] | None = None,
    rescued: bool = False,
    may_download: bool = False,
) -> Iterator[RowCount]:
    """Rows by origin, from the data files themselves, so a data file that is gone is an error.

    `ingested` has spans of `_ingested_at`, which spare reading the rest of the table. Rescued rows are
    counted only on request, since that reads their text. `may_download` trades traffic for bounded memory.
    """
    names, columns = {field.name for field in snapshot.columns}, [*_ORIGIN_COLUMNS, "_ingested_at"]
    if not names.issuperset(columns):
        return
    rescued = rescued and RESCUED in names
    within = from_files(uris or (prefix, prefix + _LAST_TEXT))
    conditions = ["_source_etag IS NOT NULL", f"starts_with(_source_file, {sql.text(prefix)})"]
    if ingested is not None:
        within = {**within, "_ingested_at": ingested}
        spans = (f"epoch_us(_ingested_at) BETWEEN {start} AND {end}" for start, end in ingested)
        conditions.append(f"({' OR '.join(spans)})")
    query = (
        "SELECT _source_file, _source_etag, epoch_us(_source_modified), count(*), "
        f"{f'count({RESCUED})' if rescued else '0'}, epoch_us(min(_ingested_at)) FROM data "
        f"WHERE {' AND '.join(conditions)} GROUP BY _source_file, _source_etag, _source_modified"
    )
    wanted = None if uris is None else set(uris)
    with table_errors(), engine.connect() as db:
        scratch = db.scratch if may_download else None
        rows = snapshot.scan(columns + [RESCUED] * rescued, within=within, scratch=scratch)
        with streams.view(db, "data", rows):
            result = db.connection.execute(query)
            while some := result.fetchmany(10_000):
                for uri, etag, modified, *counts in some:
                    if wanted is None or uri in wanted:
                        yield RowCount(Origin(uri, etag, modified), *counts)


def is_from(db: Engine, origins: Collection[Origin], table: str = "origins") -> str:
    """An SQL condition for these origins' rows. It holds until the next call with this engine and table."""
    db.load(table, _LISTED, origins)
    # As a join, DuckDB might hold the table's rows in memory, and not the origins.
    ours = "_source_file || ' ' || _source_etag || ' ' || coalesce(epoch_us(_source_modified)::VARCHAR, '')"
    listed = f"SELECT uri || ' ' || etag || ' ' || coalesce(modified::VARCHAR, '') FROM {table}"
    return f"coalesce({ours} IN ({listed}), false)"


class OriginIndex:
    """Which data files have rows with these URIs. It reads each file once, however many snapshots have it."""

    def __init__(self, db: Engine, uris: Collection[str]) -> None:
        self._db, self._uris = db, set(uris)
        self._within = from_files(uris)
        self._known: dict[DataFile, list[Origin]] = {}

    @table_errors()
    def origins(self, snapshot: Snapshot) -> dict[DataFile, list[Origin]]:
        files = snapshot.files(self._within)
        if new := [file for file in files if file not in self._known]:
            rows = snapshot.scan(_ORIGIN_COLUMNS, new, within=self._within, positions=True)
            with streams.view(self._db, "data", rows):
                found = self._db.rows(
                    f"SELECT DISTINCT {sql.name(FILE_NUMBER)}, _source_file, _source_etag, "
                    "epoch_us(_source_modified) FROM data WHERE _source_etag IS NOT NULL"
                )
            self._known |= {file: [] for file in new}
            for number, uri, etag, modified in found:
                if uri in self._uris:
                    self._known[new[number]].append(Origin(uri, etag, modified))
        return {file: self._known[file] for file in files if self._known[file]}

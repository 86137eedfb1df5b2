"""Which file each of the table's rows belongs to."""

import sqlite3
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from itertools import chain, pairwise

from tidyload import aws
from tidyload.state import State
from tidyload.state.history import History, is_same_time
from tidyload.state.ledger import Kind, Ledger
from tidyload.state.manifests import Entry, open_entries
from tidyload.state.records import File, FileId, FileState, Stream
from tidyload.table import streams
from tidyload.table.origin_rows import count_rows
from tidyload.table.position import added
from tidyload.table.protocol import STATISTICS_MARGIN, Origin, RowCount, Snapshot

MAX_SPANS = 16
URIS_AT_ONCE = 5000
_LONGEST_BATCH = 3600 * 10**6
_ORIGIN_COLUMNS = ("_source_file", "_source_etag", "_source_modified", "_ingested_at", "_source_row")


class Owners:
    """Finds the version that rows came from. Its histories must be read after the snapshot."""

    def __init__(self, stream: Stream, histories: Mapping[str, History], loading: Iterable[Entry]) -> None:
        self._bucket, self._histories = stream.spec.source.uri_of(""), histories
        self._loading = {entry.upload.key: entry for entry in loading if not entry.same_as_latest}

    def key(self, origin: Origin) -> str:
        return origin.uri.removeprefix(self._bucket)

    def is_loading(self, origin: Origin) -> bool:
        """Whether the rows are the open batch's, and so may not be recorded yet."""
        entry = self._loading.get(self.key(origin))
        return (
            entry is not None
            and entry.upload.etag == origin.etag
            and (origin.modified or 0) > entry.modified_after
        )

    def owner(self, origin: Origin) -> File | None:
        file = self._histories.get(self.key(origin), History()).owner(origin.etag, origin.modified)
        return (
            file
            if file and (is_same_time(file.source_modified, origin.modified) or not self.is_loading(origin))
            else None
        )

    def is_recorded(self, origin: Origin) -> bool:
        """Whether the state has a record of the load that made these rows."""
        return self.owner(origin) is not None and _is_from(origin, self._histories[self.key(origin)])


class RowsOnDisk:
    """The counts of all the source's rows, from one scan of the table, in memory that does not grow."""

    def __init__(self, stream: Stream, snapshot: Snapshot | None, *, rescued: bool = False) -> None:
        source = self._source = stream.spec.source
        counts = count_rows(snapshot, prefix=source.uri, rescued=rescued) if snapshot else ()
        self._db = sqlite3.connect("")
        self._db.execute("CREATE TABLE counts (uri, etag, modified, n, rescued, ingested_at)")
        self._db.executemany(
            "INSERT INTO counts VALUES (?, ?, ?, ?, ?, ?)",
            ((*each.origin, each.rows, each.rescued_rows, each.ingested_at) for each in counts),
        )
        self._db.execute("CREATE INDEX by_uri ON counts (uri, modified)")

    def close(self) -> None:
        self._db.close()

    def keys(self) -> Iterator[str]:
        uris = self._db.execute("SELECT DISTINCT uri FROM counts")
        return (uri.removeprefix(self._source.uri_of("")) for (uri,) in uris)

    def of_key(self, key: str) -> list[RowCount]:
        """Oldest first."""
        found = self._db.execute(
            "SELECT * FROM counts WHERE uri = ? ORDER BY modified", [self._source.uri_of(key)]
        )
        return [RowCount(Origin(*row[:3]), *row[3:]) for row in found]

    def of_file(self, file: File) -> RowCount | None:
        found = self._db.execute(
            "SELECT sum(n), sum(rescued), min(ingested_at) FROM counts WHERE uri = ?1 AND etag = ?2 "
            "AND (modified = ?3 OR modified IS NULL OR ?3 IS NULL "
            "OR (modified = ?3 - ?3 % 1000 AND ingested_at % 1000 = 0))",  # cut by Athena's OPTIMIZE
            origin := Origin(self._source.uri_of(file.key), file.etag, file.source_modified),
        ).fetchone()
        return RowCount(origin, *found) if found[0] else None

    def count(self, file: File) -> int:
        found = self.of_file(file)
        return found.rows if found else 0

    def unexplained(self, key: str, history: History) -> list[RowCount]:
        """The key's rows that came from none of these versions."""
        return [each for each in self.of_key(key) if not _is_from(each.origin, history)]


def has_untraceable_rows(snapshot: Snapshot | None) -> bool:
    """Whether rows that tidyload loaded no longer name their file, as after a column was dropped. Scans."""
    present = [field.name for field in snapshot.columns if field.name in _ORIGIN_COLUMNS] if snapshot else []
    can_count = set(present) >= set(_ORIGIN_COLUMNS) - {"_source_row"}
    for batch in streams.batches(snapshot.scan(present)) if snapshot and present else ():
        # Other writers' rows have none of these columns, and ours have them all.
        filled = {name: len(batch) - batch[name].null_count for name in present}
        traceable = min(filled["_source_file"], filled["_source_etag"]) if can_count else 0
        if traceable < max(filled.values()):
            return True
    return False


def _is_from(origin: Origin, history: History) -> bool:
    file = history.owner(origin.etag, origin.modified)
    return file is not None and (
        None in (file.source_modified, origin.modified) or is_same_time(file.source_modified, origin.modified)
    )


def owners_now(state: State, keys: Iterable[str]) -> Owners:
    """A batch in an earlier snapshot is either open still, or recorded before the histories are read."""
    stream = state.stream()
    loading = open_entries(stream)
    return Owners(stream, state.files.histories(keys, whole=True), loading)


def rows_by_file(
    stream: Stream,
    snapshot: Snapshot | None,
    files: Collection[File],
    owners: Owners,
    *,
    bounded: bool = False,
    rescued: bool = False,
) -> dict[FileId, list[RowCount]]:
    """The rows that the table has of each loaded file. `bounded` looks only where they were put."""
    found: dict[FileId, list[RowCount]] = defaultdict(list)
    wanted = {file.id for file in files}
    by_key = defaultdict(list)
    for file in files:
        by_key[file.key].append(file)
    for keys in aws.batched(sorted(by_key), URIS_AT_ONCE) if snapshot else []:
        assert snapshot is not None
        spans = _spans([file for key in keys for file in by_key[key]]) if bounded else None
        uris = [stream.spec.source.uri_of(key) for key in keys]
        for count in count_rows(snapshot, uris=uris, ingested=spans, rescued=rescued):
            if (owner := owners.owner(count.origin)) and owner.id in wanted:
                found[owner.id].append(count)
    return found


def count_files(
    stream: Stream, snapshot: Snapshot | None, files: Collection[File], owners: Owners
) -> dict[FileId, list[RowCount]]:
    """Each file's rows. It scans beyond what their loads wrote only for files that fall short there."""
    with_rows = [file for file in files if file.expected_rows]
    found = rows_by_file(stream, snapshot, with_rows, owners, bounded=True)
    short = [file for file in with_rows if total(found[file.id]) < file.expected_rows]
    found |= rows_by_file(stream, snapshot, short, owners)
    return {file.id: found[file.id] for file in files}


def total(counts: Iterable[RowCount]) -> int:
    return sum(count.rows for count in counts)


def first_unknown(state: State, stream: Stream, snapshot: Snapshot, since: float | None) -> Origin | None:
    """A file of this source that was loaded into the table since that time, and that the state lacks.

    Filters are ignored, since they can change. The ledger also has the files whose rows were all deleted.
    """
    source, start = stream.spec.source, round((since or 0) * 1e6)
    entries = Ledger(stream).entries(Kind.BATCH, Kind.HISTORY, since=start * 1000)
    logged = (
        Origin(source.uri_of(file.key), file.etag, file.source_modified)
        for entry in entries
        if entry.uid != stream.uid and entry.position.table_id == snapshot.id
        for file in entry.files
        if file.state == FileState.INGESTED and file.rows and file.key.startswith(source.prefix)
    )
    spans = [(start, 2**57)]
    # A stream that took the table over before there was a ledger knows only the files that it wanted then.
    if stream.filters_changed and not Ledger(stream).earlier_states():
        spans.append((0, round(stream.create_time * 1e6)))
    counts = count_rows(snapshot, prefix=source.uri, ingested=spans if since else None)
    # The open batch explains rows only once it is committed. Before that, they are another stream's.
    is_committed = snapshot.transaction_version(stream.app_id) == added(stream.progress.batch)
    for some in aws.batched(chain(logged, (count.origin for count in counts)), 500):
        owners = owners_now(state, {origin.uri.removeprefix(source.uri_of("")) for origin in some})
        for origin in some:
            if not (owners.is_recorded(origin) or (is_committed and owners.is_loading(origin))):
                return origin
    return None


def _spans(files: list[File]) -> list[tuple[int, int]]:
    """A few spans of `_ingested_at` that cover the files' rows, with the widest gaps left out."""

    def span(file: File) -> tuple[int, int]:
        if file.ingested_at is not None:
            return file.ingested_at - STATISTICS_MARGIN, file.ingested_at + STATISTICS_MARGIN
        closed = round((file.processed_time or 0) * 1e6)
        return closed - _LONGEST_BATCH, closed + STATISTICS_MARGIN

    spans = sorted(set(map(span, files)))
    gaps = sorted(
        ((after[0] - before[1], n + 1) for n, (before, after) in enumerate(pairwise(spans))), reverse=True
    )
    cuts = sorted(index for gap, index in gaps[: MAX_SPANS - 1] if gap > 0)
    return [
        (spans[start][0], max(end for _, end in spans[start:stop]))
        for start, stop in pairwise([0, *cuts, len(spans)])
    ]

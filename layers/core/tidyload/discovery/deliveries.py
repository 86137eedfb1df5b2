"""Releases the uploads that wait for a marker, and says which still do."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import dataclass
from itertools import islice

from msgspec.structs import replace

from tidyload import aws
from tidyload.aws import objects
from tidyload.config.filters import why_ignored
from tidyload.config.routing import table_name
from tidyload.config.tables import own_files
from tidyload.discovery import routing
from tidyload.discovery.known_uploads import new_among
from tidyload.discovery.markers import Markers
from tidyload.discovery.routing import Routed
from tidyload.state import State
from tidyload.state.pending import Upload
from tidyload.state.records import Stream
from tidyload.state.waiting import WaitingPage, folder_of
from tidyload.text import iso

UPLOADS_AT_ONCE = 2200
MAX_COUNT = 10_000


@dataclass(frozen=True)
class Waiting:
    """The files that wait for a marker."""

    marker: str
    files: int
    oldest: str  # the URI of the one that has waited longest
    since: str


def release(state: State, stream: Stream, folders: Iterable[str]) -> list[Routed]:
    """Queue what is ready below these folders, which have new markers. Returns what is now pending."""
    markers, queued = Markers(stream.spec), []
    for pages in _in_groups(page for folder in sorted(set(folders)) for page in state.waiting.below(folder)):
        queued += _release(state, stream, markers, pages, lambda page, rest: rest)
    return queued


def review(state: State, stream: Stream, has_time: Callable[[], bool]) -> list[Routed]:
    """Before a listing: queue what is ready, and drop what was removed, loaded or filtered out meanwhile."""
    spec, markers, queued = stream.spec, Markers(stream.spec), []

    def still_waiting(page: WaitingPage, rest: list[Upload]) -> list[Upload]:
        wanted = [
            each
            for each in rest
            if not why_ignored(spec, each.key) and table_name(spec.values_of(each.key) or ()) == page.table
        ]
        bucket = spec.source.bucket
        present = aws.parallel_filter(lambda each: objects.exists(bucket, each.key, each.etag), wanted)
        return _new(state.of_table(page.table), present)

    for pages in _in_groups(state.waiting.below("")):
        queued += _release(state, stream, markers, pages, still_waiting)
        if not has_time():
            break
    return queued


def release_named(state: State, stream: Stream, names: Callable[[str], bool]) -> list[Upload]:
    """On a person's word: queue the table's uploads whose keys are named, with no marker."""
    released: list[Upload] = []
    for pages in _in_groups(_own_pages(state, stream)):
        named = _new(state, [each for page in pages for each in page.uploads if names(each.key)])
        state.pending.add(_in_order(named))
        kept = ((page, [each for each in page.uploads if not names(each.key)]) for page in pages)
        state.waiting.keep_only(kept)
        released += named
    return released


def waiting_uploads(state: State, stream: Stream, keys: Collection[str] | None = None) -> Iterator[Upload]:
    """The table's uploads that wait, or those to these keys, each with the reason as its `error`.

    Like those of the pending queue, they can repeat or be known already.
    """
    if not stream.spec.ready_when or stream.spec.has_many_tables:
        return
    why = f"It waits for a {stream.spec.ready_when} that is no older than itself, in its folder or above it."
    pages = _own_pages(state, stream) if keys is None else state.waiting.beside(keys)
    for page in (page for page in pages if page.table == state.table_name):
        yield from (replace(each, error=why) for each in page.uploads if keys is None or each.key in keys)


def summaries(state: State, stream: Stream) -> dict[str, Waiting]:
    """What waits, by the name of each table that has any. That of a stream's only table is empty.

    One call answers for all of a stream's tables. It counts about MAX_COUNT files at most.
    """
    marker, by_table = stream.spec.ready_when, defaultdict(list)
    if not marker:
        return {}
    held = ((page.table, each) for page in _own_pages(state, stream) for each in page.uploads)
    for table, upload in islice(held, MAX_COUNT):
        by_table[table].append(upload)

    def summary(table: str) -> Waiting | None:
        own = state.of_table(table)
        queued = {(each.key, each.etag) for each in own.pending.with_keys({u.key for u in by_table[table]})}
        if not (new := _new(own, [each for each in by_table[table] if (each.key, each.etag) not in queued])):
            return None
        oldest = min(new, key=lambda each: each.discovery_time)
        uri, since = stream.spec.source.uri_of(oldest.key), iso(oldest.discovery_time) or ""
        return Waiting(marker, len({each.key for each in new}), uri, since)

    return {table: each for table, each in aws.parallel_dict(summary, by_table).items() if each}


def _release(
    state: State,
    stream: Stream,
    markers: Markers,
    pages: list[WaitingPage],
    keep: Callable[[WaitingPage, list[Upload]], list[Upload]],
) -> list[Routed]:
    """Uploads leave their pages last, so none is lost wherever this is cut short."""
    ready, rest = markers.split([each for page in pages for each in page.uploads])
    wanted = (each for each in ready if not why_ignored(stream.spec, each.key, each.modified))
    routes = routing.route(state, stream, _in_order(wanted))  # A deployment may have changed their tables.
    routing.quarantine(state, stream, routes.refused)
    queued = [each for each in routes.taken if each.uploads]
    aws.parallel_map(routing.queue_ready, queued)
    waiting = set(rest)
    kept = aws.parallel_map(lambda page: keep(page, [u for u in page.uploads if u in waiting]), pages)
    state.waiting.keep_only(zip(pages, kept, strict=True))
    return queued


def _own_pages(state: State, stream: Stream) -> Iterator[WaitingPage]:
    folder = folder_of(own_files(stream.spec, stream.spec.source).prefix)
    return state.waiting.below(folder, state.table_name)


def _new(state: State, uploads: list[Upload]) -> list[Upload]:
    if not uploads:
        return []
    return new_among(state.stream(), uploads, state.files.histories(each.key for each in uploads))


def _in_order(uploads: Iterable[Upload]) -> list[Upload]:
    return sorted(uploads, key=lambda each: (each.modified or 0, each.discovery_time))


def _in_groups(pages: Iterable[WaitingPage]) -> Iterator[list[WaitingPage]]:
    return aws.packed(pages, lambda page: len(page.uploads), UPLOADS_AT_ONCE, UPLOADS_AT_ONCE)

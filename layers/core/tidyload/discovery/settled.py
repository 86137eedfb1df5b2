"""Spares a listing the state of each file that an earlier listing found settled: loaded, and unchanged since.

Such an object is remembered by a fingerprint of its key, ETag and time. Any other is looked up, however old.
Fingerprints are stored in ranges of keys, which start at keys chosen by their hashes. So a new or removed
file changes only its own range, and a page of the listing costs one read.
"""

import hashlib
import zlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field

from tidyload import aws
from tidyload.state import State
from tidyload.state.listings import SettledRanges
from tidyload.state.pending import Upload
from tidyload.state.records import Stream, path_key

MEAN_RANGE = 256  # keys
MAX_RANGE = 16 * MEAN_RANGE
_FINGERPRINT_BYTES = 8
_LEAST_AGE = 2  # S3 dates objects in whole seconds, and another upload of the same bytes must get another.

LookUp = Callable[[list[Upload]], Collection[str]]
"""Deals with these listed objects, and returns the keys of those that are settled."""


@dataclass
class _Range:
    start: str
    is_whole: bool  # This invocation sees all of it, so it can be stored.
    uploads: list[Upload] = field(default_factory=list)


class SettledFiles:
    """Takes a listing's objects in order, and passes on those that are not remembered."""

    def __init__(
        self, state: State, stream: Stream, look_up: LookUp, *, from_start: bool, trusted_after: float
    ) -> None:
        """An object that is no newer than `trusted_after` is passed on even if it is remembered."""
        self._stream, self._look_up = stream, look_up
        self._store = SettledRanges(state.dynamodb_table)
        self._ranges = [_Range(path_key(""), is_whole=True)] if from_start else []
        self._trusted_after = trusted_after
        self._settings_time = _settings_time(state, stream)  # before any lookup, which a repair can outdate

    def add(self, uploads: list[Upload]) -> None:
        ranges, skip = self._ranges, len(self._stream.spec.source.prefix)
        for upload in uploads:
            is_boundary = zlib.crc32(upload.key.encode()) % MEAN_RANGE == 0
            if is_boundary or not ranges or len(ranges[-1].uploads) >= MAX_RANGE:
                start = path_key(upload.key[skip:])  # Long paths can share one.
                ranges.append(_Range(start, is_boundary and not (ranges and ranges[-1].start == start)))
            ranges[-1].uploads.append(upload)
        if len(ranges) > 1:
            self._check(ranges[:-1], ranges[-1].start)
            del ranges[:-1]

    def finish(self, *, is_end: bool) -> None:
        """Without `is_end`, another invocation goes on with the listing."""
        for last in self._ranges:
            last.is_whole &= is_end
            self._check([last], None if is_end else last.start)

    def _check(self, ranges: list[_Range], end: str | None) -> None:
        stored = self._store.between(ranges[0].start, end, self._settings_time)
        remembered = {
            fingerprints[at : at + _FINGERPRINT_BYTES]
            for fingerprints in stored.values()
            for at in range(0, len(fingerprints), _FINGERPRINT_BYTES)
        }
        uploads = [upload for each in ranges for upload in each.uploads]
        prints = {upload.key: _fingerprint(upload) for upload in uploads}
        others = [
            u for u in uploads if prints[u.key] not in remembered or (u.modified or 0) <= self._trusted_after
        ]
        settled = self._look_up(others) if others else ()
        for upload in others:
            if upload.key not in settled or upload.discovery_time - (upload.modified or 0) < _LEAST_AGE:
                del prints[upload.key]
        now = {
            each.start: b"".join(prints.get(upload.key, b"") for upload in each.uploads)
            for each in ranges
            if each.is_whole
        }
        changed = [start for start in now if now[start] and now[start] != stored.get(start)]
        aws.parallel_map(lambda start: self._store.put(start, now[start], self._settings_time), changed)
        partial = {each.start for each in ranges if not each.is_whole}
        self._store.delete(start for start in stored if not now.get(start) and start not in partial)


def _settings_time(state: State, stream: Stream) -> float:
    """A deployment or a repair can change what is to become of any file."""
    tables = state.streams.tables() if stream.spec.has_many_tables else []
    return max(stream.deploy_time, *(each.reread_time or 0 for each in (stream, *tables)))


def _fingerprint(upload: Upload) -> bytes:
    text = f"{upload.modified} {upload.etag} {upload.key}"
    return hashlib.blake2s(text.encode(), digest_size=_FINGERPRINT_BYTES).digest()

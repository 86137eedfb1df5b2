"""Reads one slice's files into Parquet, and writes the slice's result once."""

import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path

from msgspec.structs import replace

from tidyload import aws, engine
from tidyload.aws import objects
from tidyload.config.spec import StreamSpec
from tidyload.errors import Cause, FileFault, FileTooLarge
from tidyload.loading.converter import Converted, Converter, LocalFile, OutOfTime, SliceFull, Target
from tidyload.loading.downloads import Download, Wanted, after_outage, fetch_groups
from tidyload.loading.fallbacks import Fallbacks
from tidyload.state import State
from tidyload.state.manifests import BatchColumns, BatchFolder, Entry, Outcome, SliceResult, batch_number
from tidyload.state.records import FileState, key_hash
from tidyload.table.layout import Layout
from tidyload.writing.data_files import SharedLayout

_ENTRY_BYTES = 500  # of a data file's entry in a commit, beside its path and statistics
_FORBIDDEN = Outcome(
    FileState.SKIPPED_OVERWRITTEN,
    "It replaced a loaded file, and allowOverwrites is false. To load it all the same, run `tidyload retry`.",
)
_BEING_CLEANED = Outcome(
    FileState.PENDING, "An earlier version is being cleaned, so it waits for the next run."
)


def ingest(
    state: State, batch: str, index: int, seconds_left: Callable[[], float], fallbacks: Fallbacks
) -> SliceResult | None:
    """The result that stands for the slice, or None if its batch is over."""
    stream = state.stream()
    folder = BatchFolder(stream, batch)
    if stream.progress.open_batch != batch or (manifest := folder.manifest()) is None:
        return None
    if done := folder.result(index):
        return done
    spec = manifest.memory.applied(stream.spec.with_options(manifest.options), manifest.columns)
    entries, planned = manifest.slices[index], Layout.decode(manifest.layout)
    layout, registry = SharedLayout(planned, folder), BatchColumns(folder, manifest.columns)
    target = Target(manifest.columns, layout, batch_number(batch), stream.uid, time.time_ns() // 10**6 * 1000)
    with tempfile.TemporaryDirectory(prefix=engine.SCRATCH_PREFIX) as scratch:
        converter = Converter(spec, target, registry, Path(scratch), seconds_left, fallbacks, is_slice=True)
        outcomes = _without_reading(state, spec, entries)
        unread = [entry for entry in entries if entry.upload.key not in outcomes]
        outcomes |= _read(state, spec, unread, converter, Path(scratch), fallbacks)
        columns, parts = converter.close()
    result = SliceResult(
        [outcomes[entry.upload.key] for entry in entries],
        columns,
        parts,
        target.ingested_at,
        commit_bytes=sum(_ENTRY_BYTES + len(part.path) + len(part.statistics) for part in parts),
        layout=None if layout.current is planned else layout.current.encode(),
        names=spec.reading.watch.looked_for,
        missing_columns=sorted(converter.missing_columns),
    )
    return folder.write_result(index, result)


def _without_reading(state: State, spec: StreamSpec, entries: list[Entry]) -> dict[str, Outcome]:
    """The outcomes, by key, of the entries that need not or must not be read."""

    def look(entry: Entry) -> Outcome:
        if entry.overwritten:
            return Outcome(FileState.SKIPPED_DUPLICATE)
        try:
            head = objects.head(spec.source.bucket, entry.upload.key, entry.upload.etag)
        except aws.SERVICE_ERRORS as error:
            return after_outage(error)
        if head is None:
            return Outcome(FileState.SKIPPED_MISSING)
        return Outcome(FileState.SKIPPED_DUPLICATE, modified=head["LastModified"].timestamp())

    repeats = {entry.upload.key: entry for entry in entries if entry.same_as_latest}
    outcomes = dict(zip(repeats, aws.parallel_map(look, repeats.values()), strict=True))
    # A cleaner deletes by ETag. If version B were loaded while it is about to delete A, it could delete a
    # later upload of A, and leave B as the newest. The cleaner records its intent and then checks the open
    # batch. We open the batch and then check intents. So at least one of us sees the conflict.
    if later := [entry.upload.key for entry in entries if entry.latest and not entry.same_as_latest]:
        cleaning = {
            pk for intent in state.intents.outstanding() if not intent.is_over for pk, _ in intent.files
        }
        outcomes |= {key: _BEING_CLEANED for key in later if key_hash(key) in cleaning}
    return outcomes


def _read(
    state: State,
    spec: StreamSpec,
    entries: list[Entry],
    converter: Converter,
    scratch: Path,
    fallbacks: Fallbacks,
) -> Iterator[tuple[str, Outcome]]:
    wanted = [
        Wanted(e.upload.key, e.upload.etag, e.upload.size, e.version_id, e.overwritten) for e in entries
    ]
    remaining = iter(entries)
    for group in fetch_groups(spec.source.bucket, wanted, scratch, fallbacks):
        fetched = list(zip(islice(remaining, len(group)), group, strict=True))
        yield from ((entry.upload.key, got) for entry, got in fetched if isinstance(got, Outcome))
        downloads = [(entry, got) for entry, got in fetched if isinstance(got, Download)]
        erased = state.decisions.erased_among(
            (entry.upload.key, got.sha256) for entry, got in downloads if entry.latest
        )
        elsewhere = state.decisions.erased_in_other_tables((e.upload.key, got.sha256) for e, got in downloads)
        new = []
        for entry, got in downloads:
            if original := _original(state, entry, got) or erased.get((entry.upload.key, got.sha256)):
                yield entry.upload.key, _about(got, Outcome(FileState.SKIPPED_DUPLICATE, original=original))
            elif table := elsewhere.get((entry.upload.key, got.sha256)):
                yield entry.upload.key, _about(got, _erased_in(table))
            elif entry.forbidden:
                yield entry.upload.key, _about(got, _FORBIDDEN)
            else:
                new.append((entry, got))
        files = [_local_file(entry, got) for entry, got in new]
        for (_, got), file, result in zip(new, files, converter.convert(files), strict=True):
            yield file.key, _about(got, _outcome(file, result))


def _erased_in(table: str) -> Outcome:
    error = (
        f"Rows of it were erased from the table {table}, to which an earlier pathPattern sent it. "
        "Loading it would bring them back, so upload it again without them."
    )
    return Outcome(FileState.SKIPPED_CORRUPTED, error, cause=Cause.PRIVATE_DATA)


def _original(state: State, entry: Entry, download: Download) -> int | None:
    """The generation that has this download's rows already, if it is no new version."""
    if entry.latest is None:
        return None
    if entry.latest[1] == download.sha256:
        return entry.latest[0]
    if download.metadata.get(objects.RESTORED_MARK) != download.sha256:
        return None
    loaded = state.files.history(entry.upload.key).loaded
    return next((file.generation for file in reversed(loaded) if file.sha256 == download.sha256), None)


def _local_file(entry: Entry, download: Download) -> LocalFile:
    # S3's times tie within a second, and a multipart upload is dated from its start.
    # Later versions differ by whole milliseconds, since Athena's OPTIMIZE keeps nothing finer.
    modified = 1000 * max(round(download.modified * 1000), entry.modified_after // 1000 + 1)
    modified = min(modified, entry.modified_before or modified)
    return LocalFile(entry.upload.key, entry.upload.etag, modified, download.size, download.open)


def _outcome(file: LocalFile, result: Converted | FileFault) -> Outcome:
    if isinstance(result, Converted):
        return Outcome(FileState.INGESTED, source_modified=file.modified, **vars(result))
    if isinstance(result, SliceFull):
        return Outcome(FileState.PENDING, str(result), put_off=True)
    if isinstance(result, OutOfTime):
        return Outcome(FileState.PENDING, str(result), read_alone=True)
    state = FileState.SKIPPED_UNREADABLE if isinstance(result, FileTooLarge) else FileState.SKIPPED_CORRUPTED
    return Outcome(state, str(result), cause=result.cause, fixes=list(result.fixes))


def _about(download: Download, outcome: Outcome) -> Outcome:
    return replace(outcome, sha256=download.sha256, size=download.size, modified=download.modified)

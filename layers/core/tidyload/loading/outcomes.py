"""Records a committed batch's outcomes in the ledger, in its files' state and in the queues.

It can run twice, or late.
"""

import dataclasses
import time
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass

from msgspec.structs import replace

from tidyload import aws
from tidyload.aws import objects
from tidyload.errors import Cause, Halted
from tidyload.state import State, ledger
from tidyload.state.files import short
from tidyload.state.ledger import Kind, Ledger
from tidyload.state.manifests import BatchFolder, Entry, Failure, Manifest, Outcome, SliceResult, batch_number
from tidyload.state.pending import Upload, page_time
from tidyload.state.records import IN_TABLE, QUARANTINED, SKIPPED, File, FileState, Stream, key_hash
from tidyload.table.position import added

# The first death may be a neighbour's doing. After it the file is read alone.
MAX_DEATHS = 3
MAX_QUEUED_ERROR = 400  # a page of the pending queue must fit one item


@dataclass(frozen=True)
class Tally:
    files_ingested: int = 0
    files_skipped: int = 0
    files_delayed: int = 0
    files_quarantined: int = 0
    bytes: int = 0
    rows: int = 0
    rescued_rows: int = 0
    misfit_rows: int = 0  # those of them in which a value did not fit its column


def record_outcomes(
    state: State, batch: int, epoch: int, manifest: Manifest, results: list[SliceResult]
) -> Tally:
    """The uploads leave the pending queue last, so none is lost wherever this is cut short."""
    stream, outcomes = state.stream(), list(_flatten(manifest, results))
    files = _files(outcomes, batch)
    found_again = {
        (key_hash(entry.upload.key), entry.loaded_as): (outcome.modified, entry.version_id)
        for entry, outcome, _ in outcomes
        if entry.loaded_as and outcome.state == FileState.SKIPPED_DUPLICATE
    }
    back = [_back(file, batch, *found_again[file.id]) for file in state.files.find_all(found_again).values()]
    if files or back:
        Ledger(stream).put(_entries(stream, batch, manifest, files + back), str(batch))
    state.cleanable.add(batch, (file.id for file in (*files, *back) if file.in_table))
    state.files.record(files)
    aws.parallel_map(state.files.mark_found_again, back)

    again: list[Upload] = []
    next_run: list[Upload] = []
    delayed = 0
    for entry, outcome, result in outcomes:
        if outcome.state == FileState.PENDING:
            at_once = result.failure is not None or outcome.read_alone or outcome.put_off
            upload = replace(
                entry.upload,
                tries=entry.upload.tries + outcome.read_alone,
                error=(short(outcome.error) or "")[:MAX_QUEUED_ERROR],
            )
            (again if at_once else next_run).extend([upload, *entry.waiting])
            delayed += not at_once
        else:
            again += entry.waiting
    state.pending.add(again, name=f"{manifest.requeue_as}-again")
    state.pending.add(next_run, name=f"{manifest.requeue_as}-later", tried_epoch=epoch)
    state.pending.remove(manifest.taken)

    loaded = [file for file in files if file.state == FileState.INGESTED]
    return Tally(
        files_ingested=len(loaded),
        files_skipped=sum(file.state in SKIPPED for file in files),
        files_quarantined=sum(file.state in QUARANTINED for file in files),
        files_delayed=delayed,
        bytes=sum(file.size for file in loaded),
        rows=sum(file.rows or 0 for file in loaded),
        rescued_rows=sum(file.rescued_rows or 0 for file in loaded),
        misfit_rows=sum(outcome.misfit_rows for result in results for outcome in result.outcomes),
    )


def unrecorded_batches(stream: Stream, after: int) -> Iterator[ledger.Entry]:
    """The entries that a state's batches after this one would have, from their documents.

    Only the table can tell whether such a batch was committed.
    """
    folder = stream.work.location / "batches"
    paths = (each["Key"].removeprefix(folder.prefix).split("/") for each in objects.listing(folder))
    for name in (path[0] for path in paths if path[-1] == "manifest.json" and batch_number(path[0]) > after):
        documents = BatchFolder(stream, name)
        with suppress(Halted):  # An earlier release wrote them.
            if (manifest := documents.manifest()) is None:
                continue
            results = [result for index in range(len(manifest.slices)) if (result := documents.result(index))]
            if len(results) == len(manifest.slices):
                batch = batch_number(name)
                yield from _entries(stream, batch, manifest, _files(_flatten(manifest, results), batch))


def _entries(stream: Stream, batch: int, manifest: Manifest, files: list[File]) -> list[ledger.Entry]:
    """Their time is when the batch was planned, on which every committer agrees."""
    planned, transaction = page_time(manifest.requeue_as), (stream.app_id, added(batch))
    return Ledger(stream).paged(Kind.BATCH, files, planned, transaction=transaction)


def _files(outcomes: Iterable[tuple[Entry, Outcome, SliceResult]], batch: int) -> list[File]:
    """The versions to record. A loaded file that was found again, or whose event repeated, is none."""
    now, repeats = time.time(), (FileState.SKIPPED_DUPLICATE, FileState.SKIPPED_MISSING)
    return [
        _file(entry, outcome, batch, result.ingested_at, now)
        for entry, outcome, result in outcomes
        if outcome.state != FileState.PENDING and not (entry.loaded_as and outcome.state in repeats)
    ]


def _back(file: File, batch: int, modified: float | None, version_id: str | None) -> File:
    """A loaded file that is in the source again. Its retention starts anew."""
    return dataclasses.replace(
        file,
        seen_batch=batch,
        create_time=modified or file.create_time,
        version_id=version_id or file.version_id,
        archive_time=None,
        archive_mode=None,
        move_location=None,
        gone_time=None,
        superseded=None,
    )


def _flatten(manifest: Manifest, results: list[SliceResult]) -> Iterator[tuple[Entry, Outcome, SliceResult]]:
    for entries, result in zip(manifest.slices, results, strict=True):
        outcomes = [_after_failure(entry, result) for entry in entries] if result.failure else result.outcomes
        outcomes = list(map(_unless_hopeless, entries, outcomes))
        yield from ((entry, outcome, result) for entry, outcome in zip(entries, outcomes, strict=True))


def _after_failure(entry: Entry, result: SliceResult) -> Outcome:
    if result.failure in (Failure.OUTAGE, Failure.PUT_OFF):
        return Outcome(FileState.PENDING, entry.upload.error)
    return Outcome(
        FileState.PENDING,
        f"Its slice ran out of memory or time, or failed ({result.error}).",
        read_alone=True,
    )


def _unless_hopeless(entry: Entry, outcome: Outcome) -> Outcome:
    if not outcome.read_alone or entry.upload.tries + 1 < MAX_DEATHS or entry.same_as_latest:
        return outcome
    return Outcome(
        FileState.SKIPPED_UNREADABLE,
        f"{outcome.error} If it is large, split it or raise ingestMemory.",
        cause=Cause.CRASHED,
    )


def _file(entry: Entry, outcome: Outcome, batch: int, ingested_at: int | None, now: float) -> File:
    upload, in_table = entry.upload, outcome.state in IN_TABLE
    found_at = round(outcome.modified * 1e6) if outcome.modified else None
    return File(
        upload.key,
        entry.generation,
        upload.etag,
        upload.size if outcome.size is None else outcome.size,
        outcome.state,
        upload.discovery_time,
        version_id=entry.version_id,
        create_time=outcome.modified or upload.modified,
        processed_time=now,
        batch_id=batch,
        seen_batch=batch,
        sha256=outcome.sha256,
        rows=outcome.rows if in_table else None,
        rescued_rows=outcome.rescued_rows if in_table else None,
        header_line=outcome.header_line,
        source_modified=outcome.source_modified or found_at,
        ingested_at=ingested_at if outcome.state == FileState.INGESTED else None,
        original=outcome.original,
        reread=outcome.reread or None,
        superseded=bool(entry.modified_before) or None,
        cause=outcome.cause,
        fixes=outcome.fixes or None,
        reason=outcome.reason,
        error=outcome.error or None,
    )

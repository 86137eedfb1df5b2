"""Puts cleaned files back in the source, and holds them there until they are released."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from botocore.exceptions import ClientError

from tidyload import aws
from tidyload.aws import objects
from tidyload.aws.objects import S3Object
from tidyload.cleaning import recovery
from tidyload.cleaning.archive import users_own, with_mark
from tidyload.cleaning.copying import copy
from tidyload.discovery.known_uploads import is_new
from tidyload.operations import Report, silent
from tidyload.operations.named_files import named
from tidyload.operations.recover.copies import Copies
from tidyload.state import State
from tidyload.state.pending import Upload
from tidyload.state.records import File, Queue, Stream
from tidyload.workflow.schedule import files_arrived

_NO_ROOM = (
    "It is not the latest version, so it must be marked as restored, or it would be loaded as a new upload. "
    "Its metadata leaves no room for the mark. Copy it to a place outside the source instead."
)
_IN_THE_WAY = "Another object is there now, and it is never overwritten. Move that away first."


class Result(StrEnum):
    RESTORED = "restored"
    PRESENT = "present"  # it was in the source already
    FAILED = "failed"


@dataclass(frozen=True)
class Restored:
    file: File
    result: Result
    error: str | None = None
    upload: Upload | None = None  # for a run to take note of


def restore(
    state: State, stream: Stream, keys: Sequence[str], *, etag: str | None = None, report: Report = silent
) -> list[Restored]:
    """Put back the last version that was cleaned, or the one with this ETag, of each key or folder."""
    recovery.recover(state, stream)
    loaded = named(state, keys, lambda file: file.in_table and etag in (None, file.etag))
    held, by_name = state.decisions.held_among(stream, loaded), set(keys)

    def was_cleaned(file: File) -> bool:
        return bool(file.archive_time) or file.id in held

    # A folder stands only for what cleaning took, not for what someone else removed on purpose.
    wanted = [file for file in loaded if was_cleaned(file) or file.key in by_name]
    wanted.sort(key=lambda file: (was_cleaned(file), file.seen_batch, file.generation))
    latest = sorted({file.key: file for file in wanted}.values(), key=lambda file: file.key)
    results: list[Restored] = []
    copies = Copies(stream)
    for some in aws.batched(latest, 200):
        state.decisions.hold(stream, some)
        done = aws.parallel_map(lambda file: _restore(state, stream, copies, file), some)
        state.decisions.release(stream, [e.file for e in done if e.error and e.file.id not in held])
        results += done
        report(f"Restoring: {len(results):,} of {len(latest):,} files")
    # Their events may be late or lost, and until a run has seen them the state says that they are cleaned.
    if uploads := [each.upload for each in results if each.upload]:
        state.pending.add(uploads)
        files_arrived(state)
    return results


def release(state: State, stream: Stream, keys: Sequence[str]) -> list[File]:
    """Let these files, or those in these folders, be cleaned again. Returns one version of each."""
    loaded = named(state, keys, lambda file: file.in_table)
    held = state.decisions.held_among(stream, loaded)
    # A file that is parked with no hold is one whose release was cut short.
    files = [file for file in loaded if file.id in held or file.queue == Queue.HELD]
    state.decisions.release(stream, files)
    aws.parallel_map(state.files.mark_ready, [file.id for file in files])
    return list({file.key: file for file in files}.values())


def _restore(state: State, stream: Stream, copies: Copies, file: File) -> Restored:
    try:
        return _put_back(state, stream, copies, file)
    except ClientError as error:
        return Restored(file, Result.FAILED, str(error))


def _put_back(state: State, stream: Stream, copies: Copies, file: File) -> Restored:
    history, bucket, result = state.files.history(file.key), stream.spec.source.bucket, Result.PRESENT
    twins = history.same_bytes(file)
    if (there := objects.find(bucket, file.key)) is None:
        if (found := copies.elsewhere(twins)) is None:
            where = f"Its copy at {file.move_location} is gone" if file.move_location else "It was deleted"
            return Restored(file, Result.FAILED, f"{where}, and the bucket keeps no version of it.")
        if found.is_frozen:
            return Restored(file, Result.FAILED, found.thaw_advice)
        # A bucket that is no archive any more may have a new owner, who could have forged the copy's mark.
        is_trusted = found.bucket == bucket or found.owner or found.etag == file.etag
        if not is_trusted and found.sha256() != file.sha256:
            return Restored(file, Result.FAILED, f"{found.uri} cannot be shown to have the loaded bytes.")
        is_latest = history.latest is None or history.latest.sha256 == file.sha256
        given = found.head["Metadata"]
        metadata = users_own(given) if is_latest else with_mark(given, objects.RESTORED_MARK, file)
        if metadata is None:
            return Restored(file, Result.FAILED, _NO_ROOM)
        settings = _settings(stream, found) | {"Metadata": metadata}
        try:
            copy(found, {"Bucket": bucket, "Key": file.key}, settings)
            result = Result.RESTORED
        except ClientError as error:
            if aws.code(error) == objects.IN_GLACIER:  # It has frozen since the look.
                return Restored(file, Result.FAILED, found.thaw_advice)
            if aws.code(error) not in (*objects.CHANGED, "ConditionalRequestConflict"):
                raise
        there = objects.find(bucket, file.key)
    if not there or not copies.holds(there, twins):
        return Restored(file, Result.FAILED, _IN_THE_WAY if there else "Its copy changed. Try again.")
    upload = Upload(file.key, there.etag, file.size, there.modified, time.time())
    return Restored(file, result, upload=upload if is_new(stream, history, upload) else None)


def _settings(stream: Stream, found: S3Object) -> dict[str, Any]:
    """The archive's key and storage class stay behind. In a frozen class the file could not be read."""
    spec = stream.spec
    settings = objects.encrypted_with(spec.stack.source_kms_key) if found.bucket != spec.source.bucket else {}
    if found.head.get("StorageClass", "STANDARD") in (*objects.FROZEN_CLASSES, spec.storage_class):
        settings["StorageClass"] = "STANDARD"
    return settings

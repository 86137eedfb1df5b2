"""Records files whose rows the table has and the ledger does not explain, because it was lost too.

Nothing then tells how many rows such a file had. So it is not loaded again, and not cleaned until a reload.
"""

import time
from dataclasses import replace

from tidyload import aws
from tidyload.aws import objects
from tidyload.aws.objects import S3Object
from tidyload.operations.recover.copies import Copies, hash_of
from tidyload.state.history import History
from tidyload.state.rebuild import RebuiltKey, skip_message
from tidyload.state.records import File, FileState, Reason, Stream
from tidyload.table.origins import RowsOnDisk
from tidyload.table.protocol import RowCount


def completed(stream: Stream, page: list[RebuiltKey], rows: RowsOnDisk) -> list[RebuiltKey]:
    """The page, with a version for each load that only the table's rows show."""
    unknown = {each.key: rows.unexplained(each.key, History(each.versions)) for each in page}
    copies = Copies(stream)
    done = aws.parallel_map(
        lambda each: _with_loads(stream, copies, each, unknown[each.key]),
        (each for each in page if unknown[each.key]),
    )
    return [each for each in page if not unknown[each.key]] + done


def _with_loads(stream: Stream, copies: Copies, known: RebuiltKey, loads: list[RowCount]) -> RebuiltKey:
    key, batch, now, files = known.key, stream.progress.batch, time.time(), list(known.versions)
    there = objects.find(stream.spec.source.bucket, key)
    for load in loads:
        history, modified = History(files), load.origin.modified
        file = File(
            *(key, history.next_generation, load.origin.etag, 0, FileState.INGESTED, now),
            create_time=(modified or 0) / 1e6,
            processed_time=(load.ingested_at or 0) / 1e6,
            batch_id=batch,
            rows=load.rows,
            rescued_rows=load.rescued_rows,
            source_modified=modified,
            ingested_at=load.ingested_at,
            mismatch=True,
        )
        is_newest = load is loads[-1] and (modified or 0) >= history.newest_time
        if is_newest and there and there.etag == file.etag:
            files.append(replace(_with_bytes(file, there), seen_batch=batch))
        elif moved := next(copies.in_archives([file]), None):
            file = replace(file, archive_time=moved.modified, archive_mode="MOVE", move_location=moved.uri)
            files.append(_with_bytes(file, moved))
        else:
            files.append(replace(file, gone_time=now))
    # The same bytes can have another ETag.
    if there and not History(files).with_etag(there.etag):
        file = File(
            *(key, len(files) + 1, there.etag, there.size, FileState.SKIPPED_EXISTING, now),
            create_time=there.modified,
            seen_batch=batch,
            reason=Reason.UNMATCHED,
        )
        files.append(replace(file, error=skip_message(file)))
    return replace(known, versions=files, in_ledger=False)


def _with_bytes(file: File, copy: S3Object) -> File:
    return replace(file, size=copy.size, sha256=hash_of(copy))

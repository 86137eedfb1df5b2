"""Waits for the events that are on their way, so that a command takes in what was just uploaded.

The queue's counts cannot tell when they have arrived, since those can stay at zero for a minute after a
message is sent. A listing is consistent, so it shows which uploads to wait for.
"""

import time

from tidyload import aws
from tidyload.aws import buckets, objects
from tidyload.aws.registry import Registration
from tidyload.config.filters import why_ignored
from tidyload.config.tables import own_files
from tidyload.discovery.deliveries import waiting_uploads
from tidyload.discovery.listing import PAGE, as_upload
from tidyload.discovery.markers import Markers
from tidyload.operations import Report, selection
from tidyload.operations.control.runs import polls
from tidyload.operations.inspect.file_rows import unknown_uploads
from tidyload.state import State
from tidyload.state.pending import Upload
from tidyload.state.records import Stream

RECENT_SECONDS = 6 * 3600  # a multipart upload is dated from its start, so a new file can look this old
DELIVERY_SECONDS = 80  # S3 can take a minute to send an event, and Lambda holds a quiet queue's for 20 s
QUEUE_WAIT_SECONDS = 10


def await_events(state: State, stream: Stream, registration: Registration, report: Report) -> None:
    delay = stream.spec.batch_delay.total_seconds()
    if _sends_events(stream):
        give_up = time.monotonic() + DELIVERY_SECONDS + delay
        awaited = _unannounced(state, stream, give_up)
        for _ in polls():
            if awaited is not None and not (awaited := _unknown(state, stream, awaited)):
                break
            if time.monotonic() > give_up:
                break
            report("Waiting for the events of recent uploads")
    give_up = time.monotonic() + QUEUE_WAIT_SECONDS + delay
    for _ in polls():  # The queue can also hold events that no listing shows, such as a restore's.
        depths = aws.sqs().get_queue_attributes(
            QueueUrl=registration.queue_url,
            AttributeNames=["ApproximateNumberOfMessages", "ApproximateNumberOfMessagesNotVisible"],
        )["Attributes"]
        if not any(map(int, depths.values())) or time.monotonic() > give_up:
            return


def _sends_events(stream: Stream) -> bool:
    with aws.ignoring(*objects.DENIED):
        return bool(buckets.notifications(stream.spec.source.bucket))
    return True


def _unannounced(state: State, stream: Stream, give_up: float) -> list[Upload] | None:
    """The recent uploads that the stream does not know of. None if this person may not list the source.

    A listing that lasts until `give_up` ends there, since the events have arrived by then.
    """
    unknown, since = [], time.time() - RECENT_SECONDS
    listed = objects.listing(own_files(stream.spec, stream.spec.source))
    with aws.ignoring(*objects.DENIED):
        for page in aws.batched(map(as_upload, listed), PAGE):
            recent = (each for each in page if (each.modified or 0) > since)
            wanted = [each for each in recent if not why_ignored(stream.spec, each.key, each.modified)]
            unknown += _unknown(state, stream, wanted)
            if time.monotonic() > give_up:
                break
        return unknown
    return None


def _unknown(state: State, stream: Stream, uploads: list[Upload]) -> list[Upload]:
    by_owner = selection.by_owner(state, stream, uploads, lambda upload: upload.key)
    found = aws.parallel_map(lambda owner: _unknown_to(owner, by_owner[owner]), by_owner)
    return [upload for some in found for upload in some]


def _unknown_to(state: State, uploads: list[Upload]) -> list[Upload]:
    """Reads in the order in which an upload moves, so that it cannot be missed between two places."""
    stream = state.stream()
    uploads = [each for each in uploads if not why_ignored(stream.spec, each.key)]
    # If a waiting file has its marker, then that marker's event is on its way.
    unmarked = {each.key for each in Markers(stream.spec).split(uploads, is_listed=True)[1]}
    known = [*waiting_uploads(state, stream, unmarked), *state.pending.with_keys({u.key for u in uploads})]
    return unknown_uploads(state, stream, uploads, known)

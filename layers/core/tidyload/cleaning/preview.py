"""What a cleaning run would remove, by the cleaner's own rules."""

from collections.abc import Iterator

from tidyload import audit, aws
from tidyload.cleaning import peers
from tidyload.cleaning.candidates import all_due, reasons_to_keep, why_not_cleaning
from tidyload.state import State
from tidyload.state.records import File, Stream
from tidyload.steps.discover import is_there


def would_clean(state: State, stream: Stream, when: float) -> Iterator[File]:
    """The files that a run begun at `when` would clean. Raises CannotClean at once if it would not."""
    audit.read_log(stream)
    if reason := why_not_cleaning(stream):
        raise peers.CannotClean(reason)
    others = peers.overlapping(stream)

    def files() -> Iterator[File]:
        for page in aws.batched(all_due(state, stream, stream.epoch + 1, when, retry_all=True), 1000):
            kept = reasons_to_keep(stream, others, page).keys() | state.holds.among(stream, page)
            free = [file for file in page if file.id not in kept]
            there = aws.each(lambda file: is_there(stream, file.key, file.etag), free)
            yield from (file for file, is_still_there in zip(free, there, strict=True) if is_still_there)

    return files()

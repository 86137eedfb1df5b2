"""Joins small data files into large ones. Each commit is bounded, so a round makes progress on any table."""

import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from threading import Timer

from tidyload import engine
from tidyload.errors import TableError
from tidyload.table.conflicts import TableBusy
from tidyload.table.file_names import without_values
from tidyload.table.file_set import DataFile
from tidyload.table.protocol import Table, Transaction
from tidyload.table.rewrite import Swap, rewrite, steps
from tidyload.table.writer import FILE_BYTES

MIN_SAVED_FILES = 8  # It is not worth a commit to save fewer.
COMMIT_FILES = 10_000
COMMIT_BYTES = 256 << 20
MAX_FAILURES = 40  # in a round: enough to narrow a commit down to each of a few unreadable files
TRANSACTION_ID = "tidyload:compaction"


@dataclass(frozen=True)
class Compacted:
    files_joined: int = 0
    backlog: int = 0  # small files that this round should have joined, and did not
    error: str | None = None  # the last one, if some of those could not be read


def compact(
    table: Table, seconds: float, should_stop: Callable[[], bool], file_bytes: int = FILE_BYTES
) -> Compacted:
    """Work that is under way when the time is up is abandoned, and changes nothing."""
    end, joined, limit = time.monotonic() + seconds, 0, COMMIT_FILES
    errors, skipped = list[str](), set[DataFile]()
    while not should_stop():
        small = _small_files(table, skipped, file_bytes)
        if not small or time.monotonic() >= end or len(errors) >= MAX_FAILURES:
            backlog = len(small) + len(skipped)
            return Compacted(joined, backlog, errors[-1] if errors and backlog else None)
        chosen = _next_commit(small, limit)
        try:
            joined += _join(table, chosen, file_bytes, end)
            limit = min(2 * limit, COMMIT_FILES)
        except TableBusy as error:
            errors.append(str(error))
        except TableError as error:
            if time.monotonic() >= end:
                continue
            # The message of a library's error can quote a row's value.
            paths = " and ".join(without_values(file.path) for file in chosen[:2])
            errors.append(f"Joining {paths} failed with {type(error.__cause__ or error).__name__}.")
            # One unreadable file must not hold up the others, so halve the commit until it is in a pair.
            limit = max(len(chosen) // 2, 2)
            skipped.update(chosen if len(chosen) <= 2 else ())
    return Compacted(joined)


def _small_files(table: Table, skipped: set[DataFile], file_bytes: int) -> list[DataFile]:
    """Those that have another in their partition, if there are enough of them."""
    if (snapshot := table.snapshot()) is None or snapshot.why_unwritable():
        return []
    small = [
        f for f in snapshot.files() if f.size < file_bytes // 2 and not f.unreadable and f not in skipped
    ]
    counts = Counter(file.partition for file in small)
    if len(small) - len(counts) < MIN_SAVED_FILES:
        return []
    return [file for file in small if counts[file.partition] > 1]


def _next_commit(small: list[DataFile], limit: int) -> list[DataFile]:
    chosen: list[DataFile] = []
    for step in steps(small):
        chosen += step
        if len(chosen) >= limit or sum(file.size for file in chosen) >= COMMIT_BYTES:
            break
    counts = Counter(file.partition for file in chosen[:limit])
    return [file for file in chosen[:limit] if counts[file.partition] > 1]


def _join(table: Table, chosen: list[DataFile], file_bytes: int, end: float) -> int:
    files = chosen

    def plan() -> Swap | None:
        # Files that have arrived since are left for the next commit, or a busy table would never get one.
        nonlocal files
        if (snapshot := table.snapshot()) is None or snapshot.why_unwritable():
            return None
        if not (files := [file for file in chosen if file in snapshot.files()]):
            return None
        transaction = Transaction(TRANSACTION_ID, snapshot.version + 1)
        return Swap(snapshot, files, [transaction], changes_rows=False, file_bytes=file_bytes)

    def before_step(done: int, files: int) -> None:
        if time.monotonic() >= end:  # The timer ends only a statement that is running.
            raise TableError("The time is up.")

    with engine.connect() as db:
        (deadline := Timer(end - time.monotonic(), db.connection.interrupt)).start()
        try:
            return len(files) if rewrite(db, plan, before_step) else 0
        finally:
            deadline.cancel()

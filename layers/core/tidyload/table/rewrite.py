"""Reads some of a table's data files, maps their rows, and swaps the files in one commit.

It takes no lease. When its commit conflicts, it asks for a new plan on the latest snapshot, and keeps each
finished step whose files are still wanted and have not changed. So a load that lands meanwhile costs almost
nothing, and a row that another engine deletes meanwhile is never brought back.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import msgspec

from tidyload import aws
from tidyload.aws import objects
from tidyload.engine import ArrowStream, Engine
from tidyload.errors import CommitConflict
from tidyload.state.manifests import Part
from tidyload.table import streams
from tidyload.table.conflicts import retry_conflicts
from tidyload.table.errors import table_errors
from tidyload.table.file_names import without_values
from tidyload.table.file_set import DataFile, FileSet
from tidyload.table.protocol import Commit, Snapshot, Transaction
from tidyload.table.writer import FILE_BYTES, STEM, write_rows

OLD_ROWS = "old_rows"
# A step is read and written together. These bound its memory and disk, and what a conflict can waste.
STEP_BYTES = 128 << 20
STEP_FILES = 1000


@dataclass(frozen=True)
class Swap:
    """What to commit on a snapshot. Rows pass through `map_batch`, and then through `select`."""

    snapshot: Snapshot
    files: Collection[DataFile]  # to be replaced
    transactions: Sequence[Transaction]
    select: str = f"FROM {OLD_ROWS}"
    map_batch: Callable[[Any], Iterable[Any]] | None = None  # from an Arrow batch to tables; needs pyarrow
    target: Snapshot | None = None  # `snapshot.altered(...)`, to change the columns in the same commit
    add: Sequence[Part] = ()  # files that the caller has written, and checked
    mapping_id: object = None  # when this changes, the mapping has, and all steps are done again
    changes_rows: bool = True  # False for a compaction
    file_bytes: int = FILE_BYTES
    stem: str = STEM  # of the new files' names
    before_commit: Callable[[], None] = lambda: None  # raises CommitConflict to plan again


class _Step(msgspec.Struct):
    """One that is done. Each is kept in a local file, since together they would fill the memory."""

    files: list[DataFile]
    written: list[Part]

    @staticmethod
    def read(path: Path) -> "_Step":
        return msgspec.json.decode(path.read_bytes(), type=_Step)


@dataclass(frozen=True)
class _Added:
    """A commit's new files. It holds one step's in memory at a time."""

    steps: list[Path]
    others: Sequence[Part]

    def __iter__(self) -> Iterator[Part]:
        return chain((part for path in self.steps for part in _Step.read(path).written), self.others)

    def __bool__(self) -> bool:
        return any(True for _ in self)


@dataclass
class _Work:
    basis: object = None  # what the steps' results depend on, besides their files
    steps: list[Path] = field(default_factory=list)
    sent: Iterable[Part] = ()  # what the last commit that was tried adds


def rewrite(
    db: Engine, plan: Callable[[], Swap | None], progress: Callable[[int, int], None] = lambda done, of: None
) -> bool:
    """`plan` opens the table, and is called for each attempt. Returns False if it finds nothing to commit."""
    work = _Work()

    def attempt() -> bool:
        if (swap := plan()) is None:
            return False
        if any(swap.snapshot.files().get(part.path) for part in work.sent):
            return True  # That commit landed, and only its reply was lost.
        target, left = swap.target or swap.snapshot, FileSet(swap.files)
        basis = (swap.snapshot.id, swap.snapshot.columns, target.columns, target.layout, swap.mapping_id)
        earlier, work.basis, work.steps = work.steps if basis == work.basis else [], basis, []
        for path in earlier:
            files = _Step.read(path).files
            if all(file in left for file in files):
                left.discard(files)
                work.steps.append(path)
        done = len(swap.files) - len(left)
        for some in steps(left):
            progress(done, len(swap.files))
            (path := db.new_path()).write_bytes(msgspec.json.encode(_Step(some, _copy(db, swap, some))))
            work.steps.append(path)
            done += len(some)
        swap.before_commit()
        for path in work.steps:
            if lost := first_missing(target, _Step.read(path).written):
                work.steps.remove(path)
                raise CommitConflict(f"The new data file {without_values(lost.path)} was deleted.")
        work.sent = _Added(work.steps.copy(), swap.add)
        # A later load makes a checkpoint, or maintenance.
        target.commit(
            Commit(
                swap.transactions, work.sent, swap.files, changes_rows=swap.changes_rows, may_checkpoint=False
            )
        )
        return True

    return retry_conflicts(attempt)


def steps(files: Iterable[DataFile]) -> Iterator[list[DataFile]]:
    """In the order given. That of a FileSet makes the fewest new files."""
    return aws.packed(files, lambda each: each.size, STEP_BYTES, STEP_FILES)


def first_missing(snapshot: Snapshot, parts: Sequence[Part]) -> Part | None:
    """A table takes added files unchecked, and one that is not there would break its readers."""
    location = snapshot.folder.location
    heads = aws.parallel_map(lambda part: objects.head(*location.object(part.path)), parts)
    return next(
        (p for p, head in zip(parts, heads, strict=True) if not head or head["ContentLength"] != p.size), None
    )


@table_errors()
def _copy(db: Engine, swap: Swap, files: list[DataFile]) -> list[Part]:
    with TemporaryDirectory(dir=db.scratch) as downloads:
        rows: ArrowStream | None = swap.snapshot.scan(None, files, scratch=Path(downloads))
        if rows and swap.map_batch:
            rows = streams.stream_of(new for batch in streams.batches(rows) for new in swap.map_batch(batch))
        if rows is None:
            return []
        with streams.view(db, OLD_ROWS, rows):
            return write_rows(db, swap.select, swap.target or swap.snapshot, swap.file_bytes, swap.stem)

"""What a format's reader hands over: columns as the file has them, not yet fitted to the table."""

from collections.abc import Callable
from dataclasses import dataclass, field
from enum import Enum, auto

import pyarrow as pa

CORRUPT_RECORD = "_corrupt_record"

Column = tuple[str, pa.Array]


class Form(Enum):
    """How a batch's arrays hold their values."""

    TEXT = auto()  # as typed
    JSON = auto()  # as JSON text
    XML = auto()  # as JSON text, in which every leaf is a string and a list of one looks like its item
    TYPED = auto()  # in the file's own types


@dataclass(frozen=True)
class Batch:
    rows: int
    form: Form
    columns: list[Column]
    rescued: list[Column] = field(default_factory=list)  # JSON text of what belongs to no column


@dataclass(frozen=True)
class Expected:
    """What the table tells a reader about the file."""

    names: frozenset[str]  # folded
    json_schema: Callable[[], pa.Schema | None]

"""DuckDB, which runs all of tidyload's SQL. Needs no pyarrow.

It never reaches the network. Rows come in as Arrow streams or local files, and leave in the same ways.
"""

import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from typing import Any, Protocol

import msgspec

from tidyload.engine import sql
from tidyload.schema.columns import Field

MEMORY_MIB = 512  # A sort or join that needs more spills to the scratch folder.
SCRATCH_PREFIX = "tidyload-engine-"
# COPY's options for rows that are soon read again. DuckDB's dictionaries take -0.0 and 0.0 for one value.
LOCAL_PARQUET = f"FORMAT parquet, COMPRESSION lz4, ROW_GROUP_SIZE_BYTES {32 << 20}, DICTIONARY_SIZE_LIMIT 0"


class ArrowStream(Protocol):
    """Rows that can be read once, such as pyarrow's RecordBatchReader or a result of deltalake's."""

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object: ...


class Engine:
    """One in-memory database. Its methods raise `duckdb.Error`, whose message can quote a row's value."""

    def __init__(self, connection: Any, scratch: Path) -> None:
        self.connection, self.scratch, self._numbers = connection, scratch, count()

    def run(self, statement: str) -> None:
        self.connection.execute(statement)

    def rows(self, query: str) -> list[tuple[Any, ...]]:
        """Select a timestamp as `epoch_us(...)`: DuckDB needs pytz to make a datetime of it."""
        return list(self.connection.execute(query).fetchall())

    def columns(self, query: str) -> list[Field]:
        """The query's columns, with the types in which a table would store them. It reads no rows."""
        result = self.connection.sql(query)
        return [Field(*each) for each in zip(result.columns, map(sql.stored_type, result.types), strict=True)]

    def stream(self, query: str) -> ArrowStream:
        """The query's rows. Read them all before the next statement."""
        result: ArrowStream = self.connection.sql(query)
        return result

    def register(self, name: str, rows: ArrowStream) -> None:
        """Define a view that can be scanned once."""
        # Given more than the bare stream, DuckDB reads it through pyarrow, which reads ahead with no limit.
        self.connection.register(name, rows.__arrow_c_stream__())

    def load(self, name: str, columns: Sequence[Field], rows: Iterable[Sequence[Any]]) -> None:
        """Make a table of Python values that JSON can hold."""
        path, names = self.new_path(".json"), [field.name for field in columns]
        with path.open("wb") as file:
            file.writelines(msgspec.json.encode(dict(zip(names, row, strict=True))) + b"\n" for row in rows)
        types = ", ".join(f"{sql.text(f.name)}: {sql.text(sql.type_name(f.type))}" for f in columns)
        source = f"read_ndjson({sql.text(str(path))}, columns = {{{types}}})"
        self.run(f"CREATE OR REPLACE TABLE {sql.name(name)} AS FROM {source}")
        path.unlink()

    def new_path(self, suffix: str = "") -> Path:
        """An unused path in the scratch folder."""
        return self.scratch / f"{next(self._numbers)}{suffix}"


@contextmanager
def connect(memory_mib: int = MEMORY_MIB) -> Iterator[Engine]:
    import duckdb  # Functions that run no SQL have no DuckDB.

    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as scratch:
        settings: dict[str, Any] = {
            "memory_limit": f"{memory_mib}MiB",
            "temp_directory": str(Path(scratch, "spill")),
            "threads": 1,  # A function has one core, and each thread would hold row groups of its own.
            "enable_external_file_cache": False,  # It would keep parts of each scratch file that was read.
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "python_enable_replacements": False,  # or a table's name could find a Python variable
        }
        with duckdb.connect(config=settings) as connection:
            connection.execute("SET GLOBAL TimeZone = 'UTC'; SET GLOBAL Calendar = 'gregorian'")
            connection.execute("SET enable_progress_bar = false")
            yield Engine(connection, Path(scratch))


def clear_scratch() -> None:
    """Lambda keeps /tmp when it kills an invocation, so the next process would find the disk full."""
    if os.environ.get("LAMBDA_TASK_ROOT") != "/var/task":  # Anywhere else, other processes share the folder.
        return
    for leftover in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)

"""SQL over a Delta table, on the engine that deltalake brings."""

from typing import Any

import pyarrow as pa
from deltalake import DeltaTable, QueryBuilder


def query(table: DeltaTable, sql: str) -> pa.RecordBatchReader:
    """The table is named `data`."""
    return pa.RecordBatchReader.from_stream(QueryBuilder().register("data", table).execute(sql))


def rows(table: DeltaTable, sql: str) -> list[dict[str, Any]]:
    return list(query(table, sql).read_all().to_pylist())

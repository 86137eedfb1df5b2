"""Passes rows between a table, DuckDB and pyarrow. Only what takes or gives a batch needs pyarrow."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from typing import TYPE_CHECKING, Any

from tidyload import aws
from tidyload.engine import ArrowStream, Engine
from tidyload.table.errors import table_errors

if TYPE_CHECKING:
    import pyarrow as pa

_JOINED_BYTES = 1 << 20


class BatchStream:
    """pyarrow's batches as a stream. A stream passes on only the text of an error, so this one keeps it."""

    def __init__(self, schema: "pa.Schema", batches: Iterable["pa.RecordBatch"]) -> None:
        self.schema, self._batches = schema, batches
        self.failure: BaseException | None = None

    def __iter__(self) -> Iterator["pa.RecordBatch"]:
        try:
            yield from self._batches
        except BaseException as error:
            self.failure = error
            raise

    def __arrow_c_stream__(self, requested_schema: object | None = None) -> object:
        import pyarrow as pa

        return pa.RecordBatchReader.from_batches(self.schema, iter(self)).__arrow_c_stream__()


@contextmanager
def view(db: Engine, name: str, rows: ArrowStream) -> Iterator[None]:
    """Lets one statement read the rows. If reading them fails, that error is raised, and not DuckDB's."""
    db.register(name, rows)
    try:
        yield
    except Exception:
        if isinstance(rows, BatchStream) and rows.failure:
            raise rows.failure from None
        raise


def batches(rows: ArrowStream) -> Iterator["pa.RecordBatch"]:
    """With the Arrow types that tidyload's readers give, whichever library made the stream."""
    import pyarrow as pa

    with table_errors():
        reader = rows if isinstance(rows, BatchStream) else pa.RecordBatchReader.from_stream(rows)
        schema = plain_schema(reader.schema)
        # Each data file gives a batch of its own, and work on a small one takes as long as on a large one.
        for some in aws.packed(reader, lambda batch: batch.get_total_buffer_size(), _JOINED_BYTES, 1000):
            yield (pa.concat_batches(some) if len(some) > 1 else some[0]).cast(schema)


def stream_of(tables: Iterable[Any]) -> BatchStream | None:
    """Arrow tables or batches, with the types of the first. None if there are none."""
    import pyarrow as pa

    rest = iter(tables)
    if (first := next(rest, None)) is None:
        return None
    same = (pa.table(each).cast(first.schema) for each in chain([first], rest))
    return BatchStream(first.schema, (batch for each in same for batch in each.to_batches()))


def plain_schema(schema: "pa.Schema") -> "pa.Schema":
    import pyarrow as pa

    text, binary = (pa.large_string(), pa.string_view()), (pa.large_binary(), pa.binary_view())

    def plain(kind: pa.DataType) -> pa.DataType:
        if pa.types.is_struct(kind):
            return pa.struct([(field.name, plain(field.type)) for field in kind])
        if pa.types.is_map(kind):
            return pa.map_(plain(kind.key_type), plain(kind.item_type))
        if pa.types.is_list(kind) or pa.types.is_large_list(kind):
            return pa.list_(pa.field("element", plain(kind.value_type)))
        if pa.types.is_timestamp(kind):
            return pa.timestamp("us", "UTC")
        return pa.string() if kind in text else pa.binary() if kind in binary else kind

    return pa.schema([(field.name, plain(field.type)) for field in schema])

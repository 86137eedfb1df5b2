"""Converts local copies of files to Parquet files of the table. Ingest and reload both use it."""

import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import BinaryIO, Protocol

import pyarrow as pa

from tidyload import reading
from tidyload.config.read_options import ReadOptions
from tidyload.config.spec import StreamSpec
from tidyload.errors import Cause, FileFault, FileTooLarge
from tidyload.loading.fallbacks import Fallbacks, error_code
from tidyload.loading.time_partitions import NeedsTimes, TimePartitions
from tidyload.reading.limits import BLOCK_BYTES, Usage
from tidyload.reading.one_pass import OnePass, Unusual
from tidyload.reading.shaping.path_columns import missing_folders
from tidyload.schema.columns import RESCUED, ColumnConflict, Field, merge
from tidyload.state.manifests import Part
from tidyload.writing import partitions
from tidyload.writing.data_files import DataFiles, SharedLayout
from tidyload.writing.partitions import PartitionCheck
from tidyload.writing.parts import PartWriter

_ORIGIN = ("_source_file", "_source_etag", "_source_modified", "_ingested_at", "_source_row")
_TEXT = pa.string()
_TIME = pa.timestamp("us", tz="UTC")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)

# Reading stops with this many seconds left, so that the rows so far and the slice's result can be uploaded.
RESERVED_SECONDS = 60
# A file that starts with this many seconds, of 900, could not get much more in another invocation.
_WHOLE_INVOCATION_SECONDS = 870
# The same for the first file of a slice, whose own download may have taken the rest.
_FIRST_FILE_SECONDS = 600
# A pass that fails is wasted, so passes start small, double while they succeed, and shrink again after one.
_MIN_FILES_PER_PASS = 16


class OutOfTime(FileFault):
    """Other files used up the invocation's time. This one is not at fault, and should be read alone."""


class SliceFull(FileFault):
    """Other files span as many partitions as a slice may. This one is not at fault, and goes in the next."""


@dataclass(frozen=True)
class LocalFile:
    key: str
    etag: str
    modified: int  # its rows' `_source_modified`, in microseconds since 1970
    size: int
    open: Callable[[], BinaryIO]


@dataclass(frozen=True)
class Converted:
    """Each field is one of Outcome's."""

    rows: int = 0
    rescued_rows: int = 0
    header_line: int | None = None
    misfit_rows: int = 0  # those of `rescued_rows` in which a value did not fit
    reread: bool = False  # it gave no rows, and nothing confirms that it is empty


class ColumnRegistry(Protocol):
    """The columns that the table has, and those that this and other converters are adding to it."""

    def current(self) -> list[Field]: ...

    def register(self, proposed: list[Field], *, first_only: bool) -> list[Field]:
        """All the columns, with these added. Raises ColumnConflict if another converter chose otherwise."""


@dataclass(frozen=True)
class Target:
    """The table that the rows are for."""

    columns: list[Field]  # its data columns before this batch
    layout: SharedLayout
    batch: int
    owner: str  # with the batch, it goes into the names of the Parquet files
    ingested_at: int  # in microseconds since 1970


class Converter:
    def __init__(
        self,
        spec: StreamSpec,
        target: Target,
        registry: ColumnRegistry,
        scratch: Path,
        seconds_left: Callable[[], float],
        fallbacks: Fallbacks | None = None,
        *,
        is_slice: bool = False,
    ) -> None:
        """A slice's converter returns SliceFull for files beyond its limit of partitions."""
        self._spec, self._target, self._registry = spec, target, registry
        self._seconds_left, self._fallbacks = seconds_left, fallbacks or Fallbacks()
        self._files_begun = 0
        self._files_per_pass = _MIN_FILES_PER_PASS
        self._known = target.columns
        self.missing_columns: set[str] = set()  # of the table, which a file with a new column lacks
        self._used: list[Field] = []
        self._last_fields: list[Field] = []
        self._partitions: set[partitions.Key] = set()
        self._is_slice, self._is_full = is_slice, False
        self._rows = PartWriter(DataFiles(spec, target.layout, target.batch, scratch, target.owner))
        self._time_partitions = TimePartitions(target.layout.current, spec.partition_terms, target.columns)
        self._now = pa.scalar(target.ingested_at, _TIME)
        # Each file must bring the partition columns that the table lacks, and a joined pass cannot tell.
        self._can_join = not self._partition_check([]).needed

    def convert(self, files: Sequence[LocalFile]) -> list[Converted | FileFault]:
        """For each file, take all of its rows and columns, or else none and return what is wrong with it."""
        results: list[Converted | FileFault] = []
        while rest := files[len(results) :]:
            joined = self._join(rest[: self._files_per_pass])
            some = rest[: len(joined.row_counts) or 1] if joined else rest[:1]
            together = self._convert_together(some, joined) if joined and len(some) > 1 else None
            results += together or map(self._convert_alone, some)
        return results

    def close(self) -> tuple[list[Field], list[Part]]:
        """Upload the rows. Returns the columns that they use, and their Parquet files."""
        return self._used, self._rows.close()

    def _join(self, files: Sequence[LocalFile]) -> OnePass | None:
        """As many of the first files as can be read in one pass."""
        if len(files) < 2 or not self._known or not self._can_join or self._is_full:
            return None
        joined = None
        try:
            for file in (source_file(self._spec, each) for each in files):
                options = self._spec.reading_for(file.path)
                joined = joined or OnePass(file, options, self._known)
                if joined.size >= BLOCK_BYTES or not joined.add(file, options):
                    break
        except Exception as error:  # Reading that file alone tells what is wrong with it.
            self._fallbacks.note_read(error)
        return joined

    def _convert_together(self, files: Sequence[LocalFile], joined: OnePass) -> list[Converted] | None:
        """None if the files must be read one by one, which also shows whether one of them is at fault."""
        try:
            self._check_time(had_whole_invocation=False)
            staged, total = self._stage(files, joined.row_counts, joined.chunks(), self._known)
        except Exception as error:
            self._fallbacks.note_read(error, len(files))
            self._files_per_pass = _MIN_FILES_PER_PASS
            return None
        self._rows.absorb(staged)
        self._files_begun += len(files)
        self._files_per_pass = max(self._files_per_pass, 2 * len(files))
        return [Converted(count, header_line=total.header_line) for count in joined.row_counts]

    def _convert_alone(self, local: LocalFile) -> Converted | FileFault:
        if self._is_full:
            return _slice_full()
        needed = _WHOLE_INVOCATION_SECONDS if self._files_begun else _FIRST_FILE_SECONDS
        had_whole_invocation = self._seconds_left() >= needed
        self._files_begun += 1
        columns = self._known
        while True:
            usage = Usage(lambda: self._check_time(had_whole_invocation))
            chunks = read_chunks(self._spec, replace(source_file(self._spec, local), usage=usage), columns)
            try:
                self._check_time(had_whole_invocation)
                staged, converted = self._stage([local], [sys.maxsize], chunks, columns)
            except FileFault as fault:
                self._is_full = isinstance(fault, SliceFull)
                return fault
            except NeedsTimes as retyped:
                if retyped.columns == columns:
                    message = "partitionBy needs a DATE or TIMESTAMP column, and it is a STRING."
                    return FileFault(message, Cause.PARTITION)
                columns = retyped.columns
            except ColumnConflict as conflict:
                # Another slice named or typed one of these columns first. Read again with its choice.
                before, self._known = self._known, self._registry.current()
                if self._known == before:
                    return FileFault(f"Its column {conflict} does not fit the table.", Cause.COLUMN_TYPE)
                columns = self._known
            else:
                self._rows.absorb(staged)
                return converted

    def _stage(
        self,
        files: Sequence[LocalFile],
        row_counts: list[int],
        chunks: Iterable[reading.Chunk],
        columns: list[Field],
    ) -> tuple[PartWriter, Converted]:
        """The one way from a reader's rows to Parquet. Returns a writer to absorb, or raises and keeps none.

        `row_counts` divides the rows among the files, and `columns` are those that the reader was given.
        """
        options, check = self._spec.reading_for(_path(self._spec, files[0])), self._partition_check(files)
        fields: list[Field] = []
        given: set[str] = set()
        rows = rescued = misfits = 0
        header_line, reread = None, False
        staged = self._rows.stage()
        try:
            for chunk in chunks:
                header_line, reread = header_line or chunk.header_line, reread or chunk.reread
                if chunk.reread:
                    continue
                table = self._with_origin(chunk.table, files, row_counts, rows)
                table, used = self._time_partitions.added(table, chunk.fields, options, columns)
                table, used = self._time_partitions.stored(check.checked(table, used), used, columns)
                fields = merge(fields, used) if fields else used
                given |= {field.name for field in used} - chunk.padded
                rows += table.num_rows
                rescued += table.num_rows - table[RESCUED].null_count
                misfits += chunk.misfit_rows
                # A rescued value names its file, and a missing column is one file's fault.
                if (rescued or chunk.may_lack_required) and len(files) > 1:
                    raise Unusual
                staged.add(table)
            spanned = check.partitions - self._partitions if self._is_slice else set()
            if len(self._partitions) + len(spanned) > partitions.MAX_PARTITIONS:
                raise _slice_full()
            self._register(fields, options)
        except Exception:
            staged.discard()
            raise
        self._partitions |= spanned
        before = self._target.columns
        if (lacking := {field.name for field in before} - given) and self._has_new(fields, given):
            self.missing_columns |= lacking
        return staged, Converted(rows, rescued, header_line, misfits, reread)

    def _has_new(self, fields: list[Field], given: set[str]) -> bool:
        own = [field for field in fields if field.name in given]
        return merge(self._target.columns, own) != self._target.columns

    def _check_time(self, had_whole_invocation: bool) -> None:
        if self._seconds_left() > RESERVED_SECONDS + self._rows.seconds_to_close:
            return
        if had_whole_invocation:
            raise FileTooLarge("The file cannot be read within the limit of 15 minutes. Split it.")
        raise OutOfTime("The invocation ran out of time before the file was read.", Cause.CRASHED)

    def _partition_check(self, files: Sequence[LocalFile]) -> PartitionCheck:
        layout, uri = self._target.layout.current, self._spec.source.uri_of(files[0].key) if files else ""
        paths = (_path(self._spec, file) for file in files if layout.terms)
        missing = {name for path in paths for name in missing_folders(path, self._spec.reading_for(path))}
        return PartitionCheck(layout, self._target.columns + self._time_partitions.hidden, uri, missing)

    def _with_origin(
        self, rows: pa.Table, files: Sequence[LocalFile], row_counts: list[int], before: int
    ) -> pa.Table:
        """With the `_ORIGIN` columns. `before` is how many of the files' rows came before these."""
        spans = []  # the numbers, from 0, of each file's rows among these
        for count in row_counts:
            spans.append(range(count)[max(before, 0) : max(before + rows.num_rows, 0)])
            before -= count
        counts = [len(span) for span in spans]
        owners = _repeated(range(len(files)), counts, pa.int32())
        # As dictionaries, the two texts are neither copied nor hashed for each row.
        texts = [
            pa.DictionaryArray.from_arrays(owners, pa.array(values, _TEXT), safe=False)
            for values in ([self._spec.source.uri_of(f.key) for f in files], [f.etag for f in files])
        ]
        modified = _repeated([file.modified for file in files], counts, _TIME)
        numbers = _concatenated([pa.arange(span.start + 1, span.start + len(span) + 1) for span in spans])
        origins = [*texts, modified, pa.repeat(self._now, rows.num_rows), numbers]
        return pa.Table.from_arrays([*rows.columns, *origins], [*rows.column_names, *_ORIGIN])

    def _register(self, fields: list[Field], options: ReadOptions) -> None:
        if fields != self._last_fields:
            if merge(self._known, fields) != self._known:
                # Where no columns may be added, only one file may define the table's first columns.
                alone = not self._known and not options.schema and options.evolution != "addNewColumns"
                self._known = self._registry.register(fields, first_only=alone)
            self._used, self._last_fields = merge(self._used, fields), fields


def _slice_full() -> SliceFull:
    return SliceFull("Its slice had too many partitions, so it waits for the next batch.", Cause.PARTITION)


def _repeated(values: Sequence[int], counts: list[int], kind: pa.DataType) -> pa.Array:
    return _concatenated(
        [pa.repeat(pa.scalar(each, kind), n) for each, n in zip(values, counts, strict=True)]
    )


def _concatenated(parts: list[pa.Array]) -> pa.Array:
    return parts[0] if len(parts) == 1 else pa.concat_arrays(parts)


def _path(spec: StreamSpec, file: LocalFile) -> str:
    return file.key.removeprefix(spec.source.prefix)


def source_file(spec: StreamSpec, file: LocalFile) -> reading.SourceFile:
    uri, path = spec.source.uri_of(file.key), _path(spec, file)
    modified = _EPOCH + timedelta(microseconds=file.modified)
    return reading.SourceFile(uri, path, file.size, modified, file.open, spec.exclude_glob)


def read_chunks(spec: StreamSpec, file: reading.SourceFile, columns: list[Field]) -> Iterator[reading.Chunk]:
    """Reading calls no service, so any error except a full disk or lack of memory is the file's fault."""
    try:
        if file.size:
            yield from reading.read(file, spec.reading_for(file.path), columns)
    except (FileFault, MemoryError, ImportError):
        raise
    except Exception as error:
        if getattr(error, "errno", None):
            raise
        # A library's own message can quote a row's values.
        raise FileFault(
            "The file has content that tidyload's reader does not expect. Check that it is complete and "
            "opens in another program. If it does, this is a bug in tidyload: report it with the code "
            f"{error_code(error)}.",
            Cause.UNEXPECTED,
        ) from None

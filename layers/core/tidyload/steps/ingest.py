"""Reads one slice's files into Parquet, and writes the slice's result once."""

import shutil
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import pyarrow as pa

from tidyload import reading
from tidyload.columns import RESCUED, ColumnConflict, Field, merge
from tidyload.downloads import Download, fetch_groups
from tidyload.errors import FileFault, FileTooLarge
from tidyload.manifests import BatchFolder, Entry, Manifest, Outcome, SliceResult, batch_number
from tidyload.partitions import PartitionCheck
from tidyload.parts import PartWriter
from tidyload.settings import Settings, parse_settings
from tidyload.state import State
from tidyload.state.files import FileState

SCRATCH_PREFIX = "tidyload-slice-"
_ORIGIN = ("_source_file", "_source_etag", "_source_modified", "_ingested_at")
_ZERO = pa.scalar(0, pa.int32())
_TEXT = pa.string()
_TIME = pa.timestamp("us", tz="UTC")
_OVERWRITTEN = (
    "It replaced a loaded file, and allowOverwrites is false. To load it all the same, run `tidyload retry`."
)


def ingest(state: State, batch: str, index: int) -> SliceResult | None:
    """The result that stands for the slice, or None if its batch is over."""
    stream = state.stream()
    folder = BatchFolder(stream, batch)
    if stream.open_batch != batch or (manifest := folder.manifest()) is None:
        return None
    if done := folder.result(index):
        return done
    settings = parse_settings(stream.source, stream.table, manifest.options)
    with tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX) as scratch:
        reader = SliceReader(settings, folder, manifest, batch_number(batch), Path(scratch))
        result = reader.read(state, manifest.slices[index])
    return folder.write_result(index, result)


def clear_scratch() -> None:
    """Lambda keeps /tmp when it kills an invocation, so the next would find the disk full."""
    for leftover in Path(tempfile.gettempdir()).glob(f"{SCRATCH_PREFIX}*"):
        shutil.rmtree(leftover, ignore_errors=True)


class SliceReader:
    def __init__(
        self, settings: Settings, folder: BatchFolder, manifest: Manifest, batch: int, scratch: Path
    ) -> None:
        self._settings, self._folder, self._batch, self._scratch = settings, folder, batch, scratch
        self._planned = self._known = manifest.columns
        self._used: list[Field] = []
        self._last_fields: list[Field] = []
        self._partition_by, self._forgotten_batch = manifest.partition_by, manifest.forgotten_batch
        self._rows = self._writer()
        self._now = pa.scalar(datetime.now(UTC), _TIME)

    def read(self, state: State, entries: list[Entry]) -> SliceResult:
        outcomes = []
        for group in fetch_groups(self._settings.source.bucket, entries, self._scratch):
            contents = [(entry.key, got.sha256) for entry, got in group if isinstance(got, Download)]
            loaded = state.files.in_table(contents, after=self._forgotten_batch)
            for entry, got in group:
                if isinstance(got, Outcome):
                    outcomes.append(got)
                    continue
                if (entry.key, got.sha256) in loaded:
                    outcome = Outcome(FileState.SKIPPED_DUPLICATE)
                elif entry.overwrites:
                    outcome = Outcome(FileState.SKIPPED_OVERWRITTEN, _OVERWRITTEN)
                else:
                    outcome = self._load(entry, got)
                outcomes.append(replace(outcome, sha256=got.sha256, modified=got.modified, size=got.size))
        return SliceResult(outcomes, self._used, self._rows.close())

    def _load(self, entry: Entry, download: Download) -> Outcome:
        """Add all of the file's rows and columns to the slice, or none."""
        while True:
            staged = self._writer()
            try:
                fields, outcome = self._stage(entry, download, staged)
                self._register(fields)
            except FileFault as fault:
                staged.discard()
                too_large = isinstance(fault, FileTooLarge)
                state = FileState.SKIPPED_UNREADABLE if too_large else FileState.SKIPPED_CORRUPTED
                return Outcome(state, str(fault))
            except ColumnConflict as conflict:
                # Another slice named or typed one of these columns first. Read again, its way.
                staged.discard()
                before, self._known = self._known, self._folder.columns(self._planned)
                if self._known == before:
                    return Outcome(
                        FileState.SKIPPED_CORRUPTED, f"Its column {conflict} does not fit the table."
                    )
            else:
                self._rows.absorb(staged)
                return outcome

    def _stage(self, entry: Entry, download: Download, staged: PartWriter) -> tuple[list[Field], Outcome]:
        source = self._settings.source
        modified = datetime.fromtimestamp(download.modified, UTC)
        path = entry.key.removeprefix(source.prefix)
        file = reading.SourceFile(source.uri_of(entry.key), path, download.size, modified, download.open)
        fields: list[Field] = []
        rows = rescued = 0
        partitioning = PartitionCheck(self._partition_by, self._planned, file.uri)
        for chunk in self._chunks(file):
            fields = merge(fields, chunk.fields) if fields else chunk.fields
            table = partitioning.checked(chunk.table, chunk.fields)
            rows += table.num_rows
            rescued += table.num_rows - table[RESCUED].null_count
            staged.add(self._with_origin(table, file, entry.etag))
        return fields, Outcome(FileState.INGESTED, rows=rows, rescued_rows=rescued)

    def _with_origin(self, rows: pa.Table, file: reading.SourceFile, etag: str) -> pa.Table:
        # As dictionaries, the two texts are neither copied nor hashed for each row.
        zeros = pa.repeat(_ZERO, rows.num_rows)
        texts = [
            pa.DictionaryArray.from_arrays(zeros, pa.array([text], _TEXT), safe=False)
            for text in (file.uri, etag)
        ]
        times = [pa.repeat(time, rows.num_rows) for time in (pa.scalar(file.modified, _TIME), self._now)]
        return pa.Table.from_arrays([*rows.columns, *texts, *times], [*rows.column_names, *_ORIGIN])

    def _chunks(self, file: reading.SourceFile) -> Iterator[reading.Chunk]:
        """Reading calls no service, so all that goes wrong in it but the machine is laid to the file."""
        try:
            if file.size:
                yield from reading.read(file, self._settings.reading, self._known)
        except (FileFault, MemoryError, ImportError):
            raise
        except Exception as error:
            if getattr(error, "errno", None):  # The disk's fault.
                raise
            # A library's own message can quote a row's values.
            raise FileFault(f"It could not be read ({type(error).__name__}).") from None

    def _register(self, fields: list[Field]) -> None:
        if fields != self._last_fields:
            if merge(self._known, fields) != self._known:
                # Where no columns may be added, one file alone gets to say what the first ones are.
                options = self._settings.reading
                alone = not self._known and not options.schema and options.evolution != "addNewColumns"
                self._known = self._folder.register_columns(self._planned, fields, first_only=alone)
            self._used, self._last_fields = merge(self._used, fields), fields

    def _writer(self) -> PartWriter:
        return PartWriter(
            self._settings.table, self._batch, self._scratch, self._partition_by, self._folder.owner
        )

"""Everything that a user has said about a stream, validated once into a typed object."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime, timedelta

from tidyload.config import presets, read_options, routing
from tidyload.config.derived import (
    REJECTED,
    CurrentOptions,
    DerivedOptions,
    derived_option,
    parse_current,
    parse_derived,
)
from tidyload.config.globs import parse_glob
from tidyload.config.intervals import parse_interval
from tidyload.config.locations import (
    Location,
    S3Table,
    parse_folder_pattern,
    parse_location,
    parse_table,
    volume_named,
)
from tidyload.config.options import (
    OneOf,
    WholeNumber,
    boolean,
    moment,
    option,
    optional,
    parse_fields,
    spellings,
)
from tidyload.config.partitioning import Term, parse_terms
from tidyload.config.path_options import PathOptions, parse_path_options, split_name
from tidyload.config.read_options import ReadOptions
from tidyload.config.refused import NO_MEANING
from tidyload.config.stack import StackOptions, glue_table_name
from tidyload.errors import SettingsError, nearest
from tidyload.schema.column_names import folded
from tidyload.schema.columns import Field

SHORTEST_DELETE = timedelta(days=7)
EMPTY_MEANS_NONE = ("partitionColumns", "quote")
_STORAGE_CLASSES = (
    *("STANDARD", "STANDARD_IA", "ONEZONE_IA", "INTELLIGENT_TIERING"),
    *("GLACIER_IR", "GLACIER", "DEEP_ARCHIVE"),
)


def _interval(least: str, most: str) -> Callable[[str], timedelta]:
    def parse(text: str) -> timedelta:
        if not parse_interval(least) <= (interval := parse_interval(text)) <= parse_interval(most):
            raise ValueError(f"use {least} to {most}")
        return interval

    return parse


def _byte_size(text: str) -> int:
    match = re.fullmatch(r"([0-9]{1,15})\s*([kmgt]?)i?b?", text.strip().lower())
    if not match or not int(match[1]):
        raise ValueError("use a size such as 500m or 10g")
    return int(match[1]) << 10 * " kmgt".index(match[2] or " ")


def _account(text: str) -> str:
    if not re.fullmatch("[0-9]{12}", text.strip()):
        raise ValueError("use the account's 12 digits, such as 111122223333")
    return text.strip()


def _name_glob(text: str) -> re.Pattern[str]:
    if "/" in text:
        raise ValueError("it is matched against a file's name alone; use excludeGlob to leave out folders")
    return parse_glob(text)


def _file_name(text: str) -> str:
    if re.search(r"[/*?]", text) or not text.strip():
        raise ValueError("use a file's whole name, such as _SUCCESS, with no folder and no wildcard")
    return text.strip()


@dataclass(frozen=True)
class StreamSpec:
    """Loading and cleaning."""

    source: Location
    table: Location
    archive: Location | None
    path_options: PathOptions
    given: Mapping[str, str]  # the options that were set, under their documented names, without a preset's
    stack: StackOptions
    current: CurrentOptions | None
    derived_folder: Location | None
    derived: tuple[DerivedOptions, ...]
    router: routing.Router | None = None  # of a stream with many tables, and of each of those
    table_values: routing.Values = ()  # of such a table: what its files' paths have for the placeholders

    clean_source: str = option(
        "cleanSource",
        OneOf("OFF", "MOVE", "DELETE"),
        "OFF",
        "What happens to a loaded file once its retention has passed. See [the "
        "rules](guarantees.md#cleaning).",
    )
    retention: timedelta = option(
        "cleanSource.retentionDuration",
        parse_interval,
        "30 days",
        "How long a file stays after its `commit_time`. More than 7 days for `DELETE`.",
    )
    move_destination: str | None = optional(
        "cleanSource.moveDestination",
        str,
        "The archive: a folder apart from the source and the table, in the source's bucket or volume "
        "unless `cleanSource.moveAccount` is set.\n\n"
        "A moved file keeps its path below the source, its metadata, tags and content type, and within "
        "the bucket its KMS key. It loses its ACL, and gains the metadata `tidyload-sha256`. The "
        "archive is never overwritten: where other bytes have the name, `a.csv.gz` becomes "
        "`a-HASH.csv.gz`.",
    )
    move_account: str | None = optional(
        "cleanSource.moveAccount",
        _account,
        "The AWS account that owns the archive's bucket. Naming it allows another bucket than the "
        "source's.\n\n"
        "`deploy --dry-run` and `doctor` print the policy that the bucket needs. Every request names "
        "this owner, so a mistyped bucket gets nothing. A copy takes that bucket's default encryption. "
        "A KMS key there must be customer managed, and allow your account `kms:GenerateDataKey` and "
        "`kms:Decrypt`.",
    )
    storage_class: str | None = optional(
        "cleanSource.storageClass",
        OneOf(*_STORAGE_CLASSES),
        "The storage class of archived copies. By default each keeps its file's.\n\n"
        "`verify` and `repair` go by a copy's recorded hash, so it can stay frozen. `reload` and "
        "`restore` must read it, and print the command that thaws it. Cold classes charge more for each "
        "copy, and for small objects.",
    )
    wait_for_completion: bool = option(
        "cleanSource.waitForCompletion", boolean, "false", "Keep a run alive until cleaning is done."
    )
    when_idle: bool = option(
        "cleanSource.whenIdle",
        boolean,
        "false",
        "Clean in runs that have nothing to load, too. Otherwise a stream that gets no more files keeps "
        "its last ones.",
    )
    require_rows: bool = option(
        "cleanSource.requireRows",
        boolean,
        "true",
        "With `false`, for a table whose rows are routinely deleted, a file is cleaned without counting "
        "its rows, and so **even if they are nowhere**. A truncation or a rollback then pauses "
        "nothing by itself. Files that were recorded as lost still stay.",
    )
    table_format: str = option(
        "tableFormat",
        OneOf("delta", "iceberg"),
        "delta",
        "It cannot change. [Iceberg](tables.md#which-format) needs `glueDatabase` or a table in S3 Tables.",
    )
    maintenance: bool = option(
        "maintenance",
        boolean,
        "true",
        "With `false`, tidyload never compacts or vacuums the table, and turns off the Glue optimizers "
        "that it made. See [Maintenance](tables.md#maintenance).",
    )

    trigger: str = option(
        "trigger",
        OneOf("events", "schedule", "manual"),
        "events",
        "What starts a run. Under `manual`, only `tidyload run` does. Files are discovered under all three.",
    )
    run_deadline: timedelta = option(
        "runDeadline",
        _interval("0 seconds", "1 day"),
        "15 minutes",
        "After this long, a run stops cleaning and plans no further batch. Unless `trigger` is `manual`, "
        "a new run takes on the backlog. At most 1 day.",
    )
    schedule_interval: timedelta = option(
        "scheduleInterval",
        _interval("1 minute", "1 month"),
        "15 minutes",
        "How often to look for work. A run starts only if there is some.",
    )
    backfill_interval: timedelta = option(
        "backfillInterval",
        _interval("1 minute", "1 year"),
        "1 day",
        "How often to list the source, for files whose events were lost.",
    )
    batch_delay: timedelta = option(
        "batchDelay",
        _interval("1 second", "5 minutes"),
        "5 seconds",
        "How long events are gathered before they wake a run: 1 second to 5 minutes. The sandbox does not "
        "wait.",
    )
    min_run_interval: timedelta = option(
        "minRunInterval",
        _interval("0 seconds", "1 day"),
        "1 minute",
        "The least time between two batches of a table, unless one is full or a person runs it. A file that "
        "it holds back is loaded when it ends. The sandbox does not wait.",
    )
    expect_file_every: timedelta | None = optional(
        "expectFileEvery",
        _interval("1 minute", "1 year"),
        "With no new file for this long, the stream or table is unhealthy, and an "
        "[alarm](runbook.md#alarms) fires.",
    )
    max_tables: int = option(
        "maxTables",
        WholeNumber(1, 5000),
        "500",
        "In a stream with [many tables](tables.md#many-tables), files for a further table are quarantined.",
    )
    max_files: int = option(
        "maxFilesPerTrigger", WholeNumber(1, 20_000), "5000", "Files in one batch. At most 20,000."
    )
    max_bytes: int = option(
        "maxBytesPerTrigger", _byte_size, "10g", "Bytes in one batch. A larger file gets a batch to itself."
    )

    preset: str | None = optional(
        "preset",
        OneOf(*presets.PRESETS),
        "The options for [an AWS service's files](#presets). Other options override it.",
    )
    partition_terms: tuple[Term, ...] = optional(
        "partitionBy",
        parse_terms,
        "Up to three columns to partition a new table by, or the `day(…)`, `month(…)` or `hour(…)` of "
        "one. `none` overrides a preset's. An existing table keeps its own partitioning.\n\n"
        "A partition column is a string, a whole number, a date or a boolean. In Delta, `day(at)` adds "
        "the column `at_day`, a `DATE`, and `month(at)` and `hour(at)` add strings such as `2026-03` "
        "and `2026-03-01-12`. Filter on that column. Iceberg gets a hidden partition, so filter on `at` "
        "itself. Both are in UTC, and a null or rescued time goes to the null partition.\n\n"
        "A file is quarantined if it spans over 10,000 partitions, if its values make a folder name "
        "over 400 bytes, or if neither it nor the table has the column.",
        unset=(),
    )

    include_existing: bool = option(
        "includeExistingFiles",
        boolean,
        "true",
        "With `false`, what the first listing finds older than the stream is `SKIPPED_EXISTING`.",
    )
    allow_overwrites: bool = option(
        "allowOverwrites",
        boolean,
        "true",
        "With `false`, other bytes that replace a loaded file before it is cleaned are "
        "`SKIPPED_OVERWRITTEN`.",
    )
    name_glob: re.Pattern[str] | None = optional(
        "pathGlobFilter",
        _name_glob,
        "Load only files whose name matches, such as `*.{csv,tsv}`.",
        also=("fileNamePattern",),
    )
    exclude_glob: re.Pattern[str] = option(
        "excludeGlob",
        parse_glob,
        presets.DEFAULT_EXCLUDE,
        "Leave out files whose path below the source matches. `*` also matches `/`. Your value replaces "
        "the default.\n\n"
        "Folder markers are always ignored, and so is a path with a segment that starts with `.`, or "
        "with `_` and has no `=`. What is ignored or filtered out is never cleaned, even if earlier "
        "settings loaded it.",
    )
    ready_when: str | None = optional(
        "readyWhen",
        _file_name,
        "The name of a marker, such as `_SUCCESS`. A file waits until one that is no older than itself "
        "is in its folder or above it.\n\n"
        "The objects' times in S3 decide, to the second, so a file that is overwritten waits for a new "
        "marker. Leave a marker in place until its files are loaded: tidyload never loads or cleans it. "
        "Waiting files are `PENDING`, and set off no alarm. `retry URI` releases a file or a folder. A "
        "delivery can take several batches, so a reader that needs all of it should use `wait`.",
    )
    modified_after: datetime | None = optional(
        "modifiedAfter",
        moment,
        "Load only files written after this ISO 8601 time, in UTC unless it names a zone.",
    )
    modified_before: datetime | None = optional(
        "modifiedBefore", moment, "Load only files written before this time."
    )

    def __post_init__(self) -> None:
        if self.source.overlaps(self.table):
            raise SettingsError(
                f"The table {self.table.uri} overlaps the source {self.source.uri}. "
                "Put them in separate folders, so that the table's own files are never loaded or cleaned."
            )
        if any("%" in place.glob for place in (self.table, *self.derived_places.values())):
            raise SettingsError("Readers disagree on what % means in a table's path. Use another folder.")
        self._check_table_format()
        if self.clean_source == "DELETE" and self.retention <= SHORTEST_DELETE:
            raise SettingsError(
                "With cleanSource=DELETE, cleanSource.retentionDuration must be more than 7 days. "
                "Use '8 days' or longer, or cleanSource=MOVE, which has no minimum."
            )
        if self.clean_source == "MOVE" and self.archive is None:
            raise SettingsError(
                "cleanSource=MOVE needs cleanSource.moveDestination. Set it to a folder in the source's "
                f"bucket and outside the source, such as {self._example_archive()}."
            )
        if self.archive:
            self._check_archive(self.archive)
        self._check_derived_places()
        readings = self.readings
        if self.current:  # A column's type holds for the whole table, whichever paths declare it.
            self.current.check_declared([field for reading in readings for field in reading.declared])
        for reading in readings:
            self._check_named_columns(reading)
        for name in (name for reading in readings for name in reading.drop_columns):
            if not any(reading.may_have(name) for reading in readings):
                raise SettingsError(
                    f"dropColumns names {name}, but schema or linePattern has no such column, so nothing "
                    "would be dropped. For a folder's column, use partitionColumns."
                )
        if self.modified_after and self.modified_before and self.modified_after >= self.modified_before:
            raise SettingsError("No file can match: make modifiedAfter earlier than modifiedBefore.")

    @property
    def reading(self) -> ReadOptions:
        """The reading options that have no glob."""
        return self.path_options.base

    @property
    def has_many_tables(self) -> bool:
        """Such a spec only routes files. `tables.table_spec` gives the one that loads them."""
        return bool(self.table.pattern)

    @property
    def table_name(self) -> str:
        """Empty unless this is one of a stream's many tables."""
        return routing.table_name(self.table_values)

    @property
    def is_iceberg(self) -> bool:
        return self.table_format == "iceberg"

    @property
    def has_derived_tables(self) -> bool:
        return bool(self.current or self.derived)

    @property
    def derived_places(self) -> dict[str, Location]:
        """Where derived tables are written, by the option that says so."""
        places = {
            "currentTable": self.current and self.current.location,
            "derivedFolder": self.derived_folder,
        }
        return {name: place for name, place in places.items() if place}

    @property
    def table_places(self) -> list[Location]:
        """The table's, and those of the tables derived from it."""
        derived = (place for each in self.derived for place in (each.location, each.rejects_location))
        return [self.table, *([self.current.location] if self.current else []), *derived]

    def catalog_names(self, table: str) -> list[str]:
        """The names in the catalog of the table, which is called this, and of the tables derived from it."""
        names = [table]
        if self.current:
            place = self.current.location
            names.append(place.name if isinstance(place, S3Table) else f"{table}_current")
        return names + [each.name + end for each in self.derived for end in ("", REJECTED)]

    @property
    def catalog_name(self) -> str:
        """An Iceberg table's name: DATABASE.TABLE in Glue, or its URI in S3 Tables. Empty for Delta."""
        if isinstance(self.table, S3Table):
            return self.table.uri
        return ".".join(self.stack.glue_table("") or ()) if self.is_iceberg else ""

    def with_stack(self, stream: str, parameters: Mapping[str, str]) -> "StreamSpec":
        """With these options of the stack, of which an Iceberg table in Glue takes its name."""
        database, name = parameters.get("GlueDatabase"), parameters.get("GlueTable", "")
        if self.has_many_tables:
            stream = "_".join(f"{{{each}}}" for each in self.table.placeholders)
        elif "{" in name:
            raise SettingsError(f"glueTable={name} has a placeholder, but the table's place has none.")
        names: list[str] = []
        if isinstance(self.table, S3Table):
            if database or name:
                raise SettingsError(
                    "A table in S3 Tables has its own catalog, through which Athena finds it. "
                    "Remove glueDatabase and glueTable."
                )
            names = self.catalog_names(self.table.name)
        elif database:
            name = glue_table_name(stream, name)
            names = self.catalog_names(name)
            if self.is_iceberg:
                parameters = {**parameters, "GlueTable": name}
        elif self.is_iceberg:
            raise SettingsError(
                "An Iceberg table needs a catalog. Add -o glueDatabase=NAME, or load into S3 Tables with "
                "--table s3tables://BUCKET/NAMESPACE/TABLE."
            )
        if twice := next((each for each in names if names.count(each) > 1), None):
            raise SettingsError(
                f"Two of the stream's tables would be called {twice}. Rename the derived one."
            )
        return replace(self, stack=StackOptions(dict(parameters)))

    def values_of(self, key: str) -> routing.Values | None:
        """What the key has for the placeholders of the table's place. None if it matches no table."""
        return self.router.values_of(key.removeprefix(self.source.prefix)) if self.router else None

    def with_options(self, given: Mapping[str, str]) -> "StreamSpec":
        """The same table, with the options that it had at another time."""
        spec = spec_from(self.source.uri, self.table.uri, given, self.stack.parameters)
        return replace(spec, router=self.router, table_values=self.table_values)

    @property
    def partition_by(self) -> tuple[str, ...]:
        """The partition columns of a new table."""
        return tuple(term.column for term in self.partition_terms)

    @property
    def readings(self) -> list[ReadOptions]:
        """The reading options with no glob, and with each glob."""
        return self.path_options.readings

    def reading_for(self, path: str) -> ReadOptions:
        """The reading options for the file at this path below the source."""
        return self.path_options.for_path(path)

    def reads_like(self, other: "StreamSpec") -> bool:
        """Whether a file that one of the two cannot load fails under the other too."""
        per_table = {name for name in (*self.given, *other.given) if name.startswith(routing.PER_TABLE)}
        return all(self.given.get(name) == other.given.get(name) for name in per_table) and all(
            getattr(self, name) == getattr(other, name)
            for name in ("path_options", "partition_by", "exclude_glob")
        )

    def check_columns(self, columns: list[Field]) -> None:
        """Raise SettingsError if these options do not fit a table with these data columns."""
        self.path_options.check_against(columns)
        if self.current:
            self.current.check_against(columns)

    def _check_table_format(self) -> None:
        if not self.is_iceberg and isinstance(self.table, S3Table):
            raise SettingsError(f"{self.table.uri} is an Iceberg table. Remove tableFormat=delta.")
        if self.is_iceberg and any(not place.glob or "#" in place.glob for place in self.table_places):
            raise SettingsError(
                "An Iceberg table needs a folder of its own, with no # in its name, "
                f"such as s3://{self.table.bucket}/table/."
            )

    def _check_named_columns(self, reading: ReadOptions) -> None:
        options = "partitionBy, currentKeys, sequenceBy or deleteWhen"
        sources = [term.source for term in self.partition_terms]
        for name in [*sources, *self.partition_by, *(self.current.columns if self.current else ())]:
            if folded(name) in reading.dropped:
                raise SettingsError(f"{name} cannot be dropped while {options} names it.")
            if folded(new := reading.column_name(name)) != folded(name):
                raise SettingsError(f"The column {name} is renamed, so call it {new} in {options}.")
        for term in self.partition_terms:
            term.check_against(reading.declared)

    def _check_derived_places(self) -> None:
        """The commit function may delete anything in these folders."""
        others = {"source": self.source, "archive": self.archive}
        if not self.has_many_tables:  # Those may share a folder. Each table's own places are checked.
            others["table"] = self.table
            if name := next((name for name, place in self.derived_places.items() if place.pattern), None):
                raise SettingsError(f"{name} has a placeholder, but the table's place has none.")
        for name, place in self.derived_places.items():
            for role, other in others.items():
                _check_apart(name, place, role, other)
        if self.current and not self.has_many_tables:
            for derived in self.derived:
                for other in (derived.location, derived.rejects_location):
                    _check_apart("currentTable", self.current.location, "derived table", other)

    def _check_archive(self, archive: Location) -> None:
        if archive.bucket != self.source.bucket and not self.move_account:
            fault = (
                f"is in another bucket. It must be in the same bucket as the source, {self.source.bucket}, "
                "unless cleanSource.moveAccount names the account that owns it"
            )
        elif self.source.contains(archive):
            fault = f"is inside the source {self.source.uri}, where moved files would be found again"
        elif archive.contains(self.source):
            fault = f"contains the source {self.source.uri}, so a moved file could land in it"
        elif archive.overlaps(self.table):
            fault = f"overlaps the table {self.table.uri}, where a vacuum would delete moved files"
        else:
            return
        raise SettingsError(
            f"cleanSource.moveDestination {archive.uri} {fault}. "
            f"Use a folder outside the source, such as {self._example_archive()}."
        )

    def _example_archive(self) -> str:
        if not self.source.prefix:
            return f"s3://{self.source.bucket}/archive/ (the source must then be a folder, not the bucket)"
        return f"{self.source.uri.removesuffix('/')}-archive/"


def _check_apart(name: str, place: Location, role: str, other: Location | None) -> None:
    if other and other.overlaps(place):
        raise SettingsError(
            f"{name} {place.uri} overlaps the {role} {other.uri}. Give it a folder of its own."
        )


GROUPS = (StreamSpec, ReadOptions, CurrentOptions, DerivedOptions)
"""The dataclasses that declare options, in the order of the reference."""

_SPELLINGS = {key: name for key, name in spellings(*GROUPS).items() if not name.startswith("derived.")}
# Beside those of its derived tables, `tables.TABLE.OPTION` can set these.
_OF_A_TABLE = {*spellings(ReadOptions, CurrentOptions).values(), "expectFileEvery", "preset", "partitionBy"}


def documented_names(options: Mapping[str, str]) -> dict[str, str]:
    """The same options under their documented names. Refuses a name that is not one."""
    named: dict[str, str] = {}
    for typed, value in options.items():
        table, rest = routing.split_table(typed)
        plain, glob = split_name(rest)
        name = _documented_name(typed, plain.lower().removeprefix("cloudfiles."))
        if glob is not None:
            if name not in read_options.OPTION_NAMES:
                raise SettingsError(f"{name} applies to the whole stream. Only reading options take a glob.")
            name = f"{name}[{glob}]"
        if table is not None:
            if name == "currentTable" and value not in ("", routing.DEFAULT):
                raise SettingsError(
                    "The stream's currentTable gives each table's, by a placeholder. For a table that is to "
                    f"have none, set {typed}={routing.DEFAULT}."
                )
            if split_name(name)[0] not in _OF_A_TABLE and not name.startswith("derived."):
                raise SettingsError(
                    f"{name} applies to the whole stream. A table takes options of reading, shaping, "
                    "partitioning and deriving."
                )
            name = f"{routing.PER_TABLE}{table}.{name}"
        if named.setdefault(name, value) != value:
            raise SettingsError(f"The option {name} is set twice, to different values. Keep one.")
    return named


def _documented_name(typed: str, spelling: str) -> str:
    if re.fullmatch(r"volumes(\.[^./]+){3}", spelling):
        return spelling
    if spelling.startswith("derived."):
        return derived_option(spelling)
    if spelling in _SPELLINGS:
        return _SPELLINGS[spelling]
    if spelling in NO_MEANING:
        raise SettingsError(f"The option {typed!r} has no meaning here: {NO_MEANING[spelling]}. Remove it.")
    hints = {**_SPELLINGS, "volumes.catalog.schema.volume": "volumes.CATALOG.SCHEMA.VOLUME"}
    hints |= {short.rpartition(".")[2]: full for short, full in _SPELLINGS.items()}
    near = nearest(spelling, hints)
    fix = f"Did you mean {hints[near]}?" if near else "docs/options.md lists them all."
    raise SettingsError(f"Unknown option {typed!r}. {fix}")


def volumes_of(given: Mapping[str, str]) -> dict[str, Location]:
    return {
        name.removeprefix("volumes."): parse_location(name, value)
        for name, value in given.items()
        if name.startswith("volumes.")
    }


def parse_spec(
    source: str, table: str, options: Mapping[str, str], stack: Mapping[str, str] | None = None
) -> StreamSpec:
    """An option with an empty value takes its default, unless it is one for which empty means none."""
    given = {name: value for name, value in documented_names(options).items() if not _is_unset(name, value)}
    return spec_from(source, table, given, stack)


def _is_unset(name: str, value: str) -> bool:
    table, rest = routing.split_table(name)
    if split_name(rest)[0] in EMPTY_MEANS_NONE:
        return value == routing.DEFAULT and table is None  # A table's stays, to undo the stream's.
    return not value


def spec_from(
    source: str, table: str, named: Mapping[str, str], stack: Mapping[str, str] | None = None
) -> StreamSpec:
    """From options that have their documented names, as in a spec's `given`."""
    given = dict(named)
    volumes = volumes_of(given)
    folder, place = parse_location("source", source, volumes), parse_table(table, volumes)
    if isinstance(place, S3Table):
        given.setdefault("tableFormat", "iceberg")
    archive = None
    if destination := given.get("cleanSource.moveDestination"):
        archive = parse_location("cleanSource.moveDestination", destination, volumes)
        homes = [name for name, root in volumes.items() if root.contains(folder)]
        is_apart = homes and volume_named(destination) not in (None, *homes)
        if is_apart and "cleanSource.moveAccount" not in given:
            raise SettingsError(
                f"cleanSource.moveDestination {destination} is in another volume. It must be in the same "
                f"volume as the source: use a folder in /Volumes/{homes[0].replace('.', '/')}/."
            )
    preset = parse_fields(StreamSpec, given).get("preset")
    if preset:  # so that a wrong value is reported as it was typed
        parse_fields(ReadOptions, given)
    options = presets.with_preset(preset, routing.stream_options(given))
    path_options = parse_path_options(options)
    if routing.table_globs(given) and not place.pattern:
        raise SettingsError(
            "The options tables.TABLE.OPTION are for a stream with many tables, whose table's place has a "
            "placeholder, as in s3://lake/shop/{table}/."
        )
    router = routing.Router.of(place, path_options.base.path_pattern)
    current = parse_current(options, volumes, place)
    text = options.get("derivedFolder")
    derived_folder = parse_folder_pattern("derivedFolder", text, volumes) if text else None
    return StreamSpec(
        source=folder,
        table=place,
        archive=archive,
        path_options=path_options,
        router=router,
        given=given,
        stack=StackOptions(dict(stack or {})),
        current=current,
        derived_folder=derived_folder,
        derived=parse_derived(options, derived_folder, place),
        **parse_fields(StreamSpec, options),
    )

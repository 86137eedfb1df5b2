"""Settings as the parameters of template.yaml, and the values that the template derives from them."""

import json
import math
from collections.abc import Mapping
from datetime import timedelta

from tidyload.config.locations import Location, S3Table
from tidyload.config.options import declared_in
from tidyload.config.spec import StreamSpec, documented_names, parse_spec
from tidyload.errors import SettingsError

PLAIN = {
    "CleanSource": "cleanSource",
    "RetentionDuration": "cleanSource.retentionDuration",
    "MoveDestination": "cleanSource.moveDestination",
    "WaitForCompletion": "cleanSource.waitForCompletion",
    "WhenIdle": "cleanSource.whenIdle",
    "Trigger": "trigger",
    "TableFormat": "tableFormat",
    "Format": "format",
    "Schema": "schema",
    "SchemaHints": "schemaHints",
    "CurrentTable": "currentTable",
}
_DECLARED = {each.name: each for each in declared_in(StreamSpec).values()}
DEFAULTS = {name: text for name in PLAIN if (each := _DECLARED.get(PLAIN[name])) and (text := each.default)}
OPTIONS_FILE = "OptionsFile"
MAX_PARAMETER_BYTES = 4096  # CloudFormation's limit
MAX_OPTIONS_BYTES = 350_000  # The state caches the options in one DynamoDB item.
_MAY_BE_LONG = ("Schema", "SchemaHints")  # Unlike the other plain ones, the template never looks at these.
_NO_OPTIONS = ("StreamName", "Source", "Table", "Options", OPTIONS_FILE, "ExistingState", "Release")


def retention_text(spec: StreamSpec) -> str:
    """The retention as it was written, such as `30 days`."""
    return spec.given.get(PLAIN["RetentionDuration"], DEFAULTS["RetentionDuration"])


def to_parameters(spec: StreamSpec) -> dict[str, str]:
    """The values can be too long for CloudFormation. `overflow` has those."""
    _check_size(spec.given)
    rest = without_defaults(spec.given)
    values = {name: rest.pop(option, DEFAULTS.get(name, "")) for name, option in PLAIN.items()}
    return values | {
        "Source": spec.source.uri,
        "Table": spec.table.uri,
        "Options": json.dumps(rest, sort_keys=True),
        OPTIONS_FILE: "",
    }


def without_defaults(given: Mapping[str, str]) -> dict[str, str]:
    """The options as a stack gives them back, where a plain parameter cannot say that it was not set."""
    options = dict(given)
    for name, option in PLAIN.items():
        if name in DEFAULTS and (text := options.pop(option, "")):
            spelt = (each for each in _DECLARED[option].choices if each.lower() == text.strip().lower())
            if (value := next(spelt, text)) != DEFAULTS[name]:
                options[option] = value
    return options


def overflow(values: Mapping[str, str]) -> tuple[dict[str, str], bytes | None]:
    """The parameters that fit, and the content of an options file if some do not."""
    if all(len(values[name].encode()) <= MAX_PARAMETER_BYTES for name in ("Options", *_MAY_BE_LONG)):
        return dict(values), None
    options = json.loads(values["Options"]) | {
        PLAIN[name]: values[name] for name in _MAY_BE_LONG if values[name]
    }
    emptied = {**values, "Options": "{}", **dict.fromkeys(_MAY_BE_LONG, "")}
    return emptied, json.dumps(options, sort_keys=True, indent=1).encode()


def from_parameters(values: Mapping[str, str], options_file: bytes = b"{}") -> StreamSpec:
    options = _options("Options", values.get("Options") or "{}")
    from_file = _options(OPTIONS_FILE, options_file)
    for name, option in PLAIN.items():
        if option in options or (option in from_file and name not in _MAY_BE_LONG):
            where = "Options" if option in options else OPTIONS_FILE
            raise SettingsError(f"Set {option} with the parameter {name}, not in {where}.")
        if values.get(name, "") not in ("", DEFAULTS.get(name)):
            options[option] = values[name]
    if twice := sorted(options.keys() & from_file.keys()):
        raise SettingsError(f"{twice[0]} is set both in a parameter and in {OPTIONS_FILE}. Keep one.")
    _check_size(options | from_file)
    spec = parse_spec(values["Source"], values["Table"], options | from_file)
    if spec.is_iceberg and "tableFormat" not in options:  # The template chooses layers and roles by it.
        raise SettingsError(
            f"{spec.table.uri} is an Iceberg table. Set the parameter TableFormat to iceberg."
        )
    return spec


def stack_part(values: Mapping[str, str]) -> dict[str, str]:
    """The parameters that shape the stack's resources, and are no options of loading."""
    return {name: str(value) for name, value in values.items() if name not in (*PLAIN, *_NO_OPTIONS)}


def _options(parameter: str, text: str | bytes) -> dict[str, str]:
    try:
        found = json.loads(text).items()
    except (ValueError, AttributeError):
        example = '{"pathGlobFilter": "*.csv"}'
        raise SettingsError(f"{parameter} must be a JSON object, such as {example}.") from None
    return documented_names(
        {name: each if isinstance(each, str) else json.dumps(each) for name, each in found}
    )


def _check_size(options: Mapping[str, str]) -> None:
    if (size := len(json.dumps(dict(options)))) > MAX_OPTIONS_BYTES:
        raise SettingsError(
            f"The options take {size:,} bytes, and the limit is {MAX_OPTIONS_BYTES:,}. Shorten them, for "
            "instance by naming only the columns that are not strings."
        )


def derived(spec: StreamSpec, own_folder: Location) -> dict[str, str]:
    """What CloudFormation cannot work out from the parameters by itself.

    A table in S3 Tables has no folder that a policy could name, so tidyload's own stands in for it.
    A prefix for a policy has * for each placeholder.
    """
    source, table, archive = spec.source, spec.table, spec.archive
    s3_table = table.filled("*") if isinstance(table, S3Table) else None
    table = own_folder if s3_table else table
    return {
        "SourceBucket": source.bucket,
        "SourcePrefix": source.prefix,
        "EncodedSourcePrefix": source.encoded_prefix,
        "TableBucket": table.bucket,
        "TablePrefix": table.glob,
        "TableFolder": table.uri_of(table.prefix),
        "OwnPrefix": own_folder.glob,
        # Earlier releases read the stream's registration too, and refuse a placeholder.
        "CatalogName": "" if spec.has_many_tables else spec.catalog_name,
        "Patterns": json.dumps(_patterns(spec) if spec.has_many_tables else {}),
        "S3TablesBucket": s3_table.bucket if s3_table else "",
        "S3TablesNamespace": s3_table.namespace if s3_table else "",
        "ArchiveBucket": (archive or source).bucket,
        "ArchivePrefix": archive.prefix if archive else "",
        # Only another bucket's owner chooses the key. No key has the id `none`.
        "ArchiveKeyId": "*" if archive and archive.bucket != source.bucket else "none",
        "Schedule": _rate(spec.schedule_interval),
        "Backfill": _rate(spec.backfill_interval),
        "BatchDelay": str(math.ceil(spec.batch_delay.total_seconds())),
    }


def _patterns(spec: StreamSpec) -> dict[str, str]:
    places = {"table": spec.table, "current": spec.derived_places.get("currentTable")}
    places["derived"] = spec.derived_folder
    folders = {name: place.uri for name, place in places.items() if place and not isinstance(place, S3Table)}
    return folders | {"catalog": spec.catalog_name}


def _rate(interval: timedelta) -> str:
    minutes = math.ceil(interval / timedelta(minutes=1))
    return "rate(1 minute)" if minutes == 1 else f"rate({minutes} minutes)"

"""Settings as the parameters of template.yaml, and the values that the template derives from them."""

import json
import math
from collections.abc import Mapping
from datetime import timedelta
from urllib.parse import quote_plus

from tidyload.errors import SettingsError
from tidyload.settings import Settings, documented_names, parse_settings

PLAIN = {
    "CleanSource": "cleanSource",
    "RetentionDuration": "cleanSource.retentionDuration",
    "MoveDestination": "cleanSource.moveDestination",
    "WaitForCompletion": "cleanSource.waitForCompletion",
    "WhenIdle": "cleanSource.whenIdle",
    "Trigger": "trigger",
    "Format": "format",
    "Schema": "schema",
    "SchemaHints": "schemaHints",
}
DEFAULTS = {
    "CleanSource": "OFF",
    "RetentionDuration": "30 days",
    "WaitForCompletion": "false",
    "WhenIdle": "false",
    "Trigger": "events",
}
MAX_PARAMETER_BYTES = 4096


def retention_text(settings: Settings) -> str:
    """The retention as it was written, such as `30 days`."""
    return settings.given.get(PLAIN["RetentionDuration"], DEFAULTS["RetentionDuration"])


def to_parameters(settings: Settings) -> dict[str, str]:
    rest = dict(settings.given)
    values = {name: rest.pop(option, "") for name, option in PLAIN.items()}
    values |= {
        "Source": settings.source.uri,
        "Table": settings.table.uri,
        "CleanSource": settings.clean_source,
        "RetentionDuration": retention_text(settings),
        "WaitForCompletion": str(settings.wait_for_completion).lower(),
        "WhenIdle": str(settings.when_idle).lower(),
        "Trigger": settings.trigger,
        "Options": json.dumps(rest, sort_keys=True),
    }
    for name, value in values.items():
        if len(value.encode()) > MAX_PARAMETER_BYTES:
            raise SettingsError(
                f"{PLAIN.get(name, name)} is over CloudFormation's limit of {MAX_PARAMETER_BYTES:,} bytes "
                "for a parameter. Shorten it, for instance by naming only the columns that are not strings."
            )
    return values


def from_parameters(values: Mapping[str, str]) -> Settings:
    try:
        rest = json.loads(values.get("Options") or "{}")
        options = {
            name: value if isinstance(value, str) else json.dumps(value) for name, value in rest.items()
        }
    except (ValueError, AttributeError):
        raise SettingsError('Options must be a JSON object, such as {"pathGlobFilter": "*.csv"}.') from None
    options = documented_names(options)
    for name, option in PLAIN.items():
        if option in options:
            raise SettingsError(f"Set {option} with the parameter {name}, not in Options.")
        if values.get(name, "") not in ("", DEFAULTS.get(name)):
            options[option] = values[name]
    return parse_settings(values["Source"], values["Table"], options)


def derived(settings: Settings) -> dict[str, str]:
    """What CloudFormation cannot work out from the parameters by itself."""
    source, table, archive = settings.source, settings.table, settings.archive
    return {
        "SourceBucket": source.bucket,
        "SourcePrefix": source.prefix,
        "EncodedSourcePrefix": quote_plus(source.prefix, safe="/"),
        "TableBucket": table.bucket,
        "TablePrefix": table.prefix,
        "ArchivePrefix": archive.prefix if archive else "",
        "Schedule": _rate(settings.schedule_interval),
        "Backfill": _rate(settings.backfill_interval),
        "BatchDelay": str(math.ceil(settings.batch_delay.total_seconds())),
    }


def _rate(interval: timedelta) -> str:
    minutes = math.ceil(interval / timedelta(minutes=1))
    return "rate(1 minute)" if minutes == 1 else f"rate({minutes} minutes)"

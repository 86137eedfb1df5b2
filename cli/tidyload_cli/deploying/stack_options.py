"""The template's parameters that are no options of loading. `-o glueDatabase=lake` sets GlueDatabase.

Their rules are read from template.yaml, so the command and CloudFormation refuse the same values.
"""

import difflib
import re
from collections.abc import Mapping
from functools import cache
from typing import Any

from tidyload import aws, buckets
from tidyload.errors import SettingsError
from tidyload.settings import Settings
from tidyload_cli import application

_CLOSE = 0.8  # nearer than any option of loading is to one of these


@cache
def rules() -> dict[str, dict[str, Any]]:
    template = application.template()
    names = template["Resources"]["Activation"]["Properties"]["Stack"]
    return {name: template["Parameters"][name] for name in names}


def option_name(parameter: str) -> str:
    return parameter[0].lower() + parameter[1:]


def defaults() -> dict[str, str]:
    return {name: str(rule["Default"]) for name, rule in rules().items()}


def split(options: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str]]:
    """The stack's parameters that the options set, and the options that are left."""
    known = {name.lower(): name for name in rules()}
    parameters, rest = {}, {}
    for typed, value in options.items():
        spelling = typed.strip().lower().removeprefix("cloudfiles.")
        if spelling in known:
            parameters[known[spelling]] = _checked(known[spelling], value)
        elif near := difflib.get_close_matches(spelling, known, n=1, cutoff=_CLOSE):
            raise SettingsError(f"Unknown option {typed!r}. Did you mean {option_name(known[near[0]])}?")
        else:
            rest[typed] = value
    return parameters, rest


def with_bucket_keys(parameters: Mapping[str, str], settings: Settings) -> dict[str, str]:
    """Where no key is named, the one that the bucket encrypts with: the functions need it either way."""
    found = dict(parameters)
    for name, place in (("SourceKmsKey", settings.source), ("TableKmsKey", settings.table)):
        if not found[name] and (key := buckets.default_key(place.bucket)):
            is_arn = re.fullmatch(rules()[name]["AllowedPattern"], key)
            found[name] = key if is_arn else aws.client("kms").describe_key(KeyId=key)["KeyMetadata"]["Arn"]
    return found


def _checked(name: str, typed: str) -> str:
    rule, value = rules()[name], typed.strip() or defaults()[name]
    if "AllowedValues" in rule:
        value = value.lower()
        valid = value in map(str, rule["AllowedValues"])
    elif rule["Type"] == "Number":
        valid = bool(re.fullmatch("[0-9]{1,9}", value)) and rule["MinValue"] <= int(value) <= rule["MaxValue"]
    else:
        valid = bool(re.fullmatch(rule["AllowedPattern"], value))
    if not valid:
        raise SettingsError(f"{option_name(name)}={typed!r} is not valid: {rule['ConstraintDescription']}")
    return value

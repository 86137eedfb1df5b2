"""Reading options that apply only to some paths, such as `encoding[legacy/*]=cp1252`."""

import re
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from tidyload.config.globs import parse_glob
from tidyload.config.options import parse_fields
from tidyload.config.read_options import ReadOptions
from tidyload.errors import Cause, FileFault, SettingsError
from tidyload.schema import ddl
from tidyload.schema.columns import Field


def split_name(name: str) -> tuple[str, str | None]:
    """`encoding[legacy/*]` gives `encoding` and `legacy/*`. The glob is None if there are no brackets."""
    option, bracket, rest = name.strip().partition("[")
    if bracket and not rest.endswith("]"):
        raise SettingsError(
            f"The option {name!r} lacks its closing bracket. Write it like encoding[legacy/*]=cp1252, "
            "with ? for any = in the path."
        )
    return option.strip(), rest[:-1] if bracket else None


@dataclass(frozen=True)
class _Rule:
    glob: str
    pattern: re.Pattern[str]
    values: dict[str, Any]  # by the attribute names of ReadOptions


@dataclass(frozen=True)
class PathOptions:
    base: ReadOptions  # for a path that no glob matches
    rules: tuple[_Rule, ...]  # shortest glob first, so that a longer one overrides it
    _by_globs: dict[tuple[str, ...], ReadOptions] = field(default_factory=dict, compare=False, repr=False)

    @property
    def readings(self) -> list[ReadOptions]:
        """With no glob, and with each glob alone."""
        return [self.base, *(self._combined([rule]) for rule in self.rules)]

    def for_path(self, path: str) -> ReadOptions:
        rules = [rule for rule in self.rules if rule.pattern.match(path)]
        try:
            return self._combined(rules)
        except SettingsError as error:
            # Each glob was checked at deploy, but only a path shows which globs overlap.
            raise FileFault(str(error), Cause.OPTIONS) from None

    def check_against(self, columns: list[Field]) -> None:
        """Raise SettingsError unless all paths agree with each other, and with `columns`, on each type."""
        for rules in [[], *([rule] for rule in self.rules)]:
            options = self._combined(rules)
            try:
                options.check_against(columns)
            except SettingsError as error:
                raise _naming(rules, error) from None
            columns = ddl.extend_fields(columns, options.declared)

    def _combined(self, rules: list[_Rule]) -> ReadOptions:
        if not rules:
            return self.base
        globs = tuple(rule.glob for rule in rules)
        if globs not in self._by_globs:
            values = {name: value for rule in rules for name, value in rule.values.items()}
            # An option for some paths must never bring a private column back.
            dropped = (name for rule in rules for name in rule.values.get("drop_columns", ()))
            values["drop_columns"] = tuple(dict.fromkeys([*self.base.drop_columns, *dropped]))
            try:
                self._by_globs[globs] = replace(self.base, **values)
            except SettingsError as error:
                raise _naming(rules, error) from None
        return self._by_globs[globs]


def _naming(rules: list[_Rule], error: SettingsError) -> SettingsError:
    globs = " and ".join(f"[{rule.glob}]" for rule in rules)
    return SettingsError(f"In the options for {globs}: {error}") if rules else error


def parse_path_options(given: Mapping[str, str]) -> PathOptions:
    """From options under their documented names."""
    by_glob: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for name, value in given.items():
        option, glob = split_name(name)
        if glob is not None:
            by_glob[glob][option] = value
    base = ReadOptions(**parse_fields(ReadOptions, given))
    globs = sorted(by_glob, key=lambda glob: (len(glob), glob))
    options = PathOptions(base, tuple(_rule(glob, by_glob[glob]) for glob in globs))
    options.check_against([])
    return options


def _rule(glob: str, given: Mapping[str, str]) -> _Rule:
    try:
        if not glob or glob.startswith(("/", "./", "s3://")):
            raise ValueError("give a pattern for the path below the source, such as [legacy/*]")
        if glob.endswith("/"):
            raise ValueError(f"it matches no file; for the files in that folder, use [{glob}*]")
        return _Rule(glob, parse_glob(glob), parse_fields(ReadOptions, given))
    except (ValueError, SettingsError) as error:
        raise SettingsError(f"In the options for [{glob}]: {error}") from None

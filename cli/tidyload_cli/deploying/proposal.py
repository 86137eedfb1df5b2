"""A deployment that has been checked and can be shown, before anything is changed."""

from collections.abc import Mapping
from dataclasses import dataclass

from tidyload import activation, buckets
from tidyload.parameters import from_parameters, to_parameters
from tidyload.registry import resource_name
from tidyload.settings import Settings
from tidyload.state import state_of
from tidyload_cli import deployment
from tidyload_cli.deploying import changes, stack_options
from tidyload_cli.deploying.changes import Change, MoreCleaning


@dataclass(frozen=True)
class Proposal:
    name: str
    settings: Settings
    parameters: dict[str, str]  # the stack's own
    is_new: bool  # it has no state
    is_deployed: bool
    changes: list[Change]
    cleaning: MoreCleaning | None

    @property
    def options(self) -> dict[str, str]:
        return _options(self.settings, self.parameters)

    def describe(self) -> list[str]:
        places = f"{self.settings.source.uri} -> {self.settings.table.uri}"
        if self.is_deployed:
            lines = [f"Update the stream {self.name}: {places}"]
        else:
            state = "" if self.is_new else ", going on from its state"
            lines = [f"Create the stack {resource_name(self.name)}{state}: {places}"]
        for change in self.changes:
            was = "" if self.is_new else f"{change.old or '(default)'} -> "
            lines.append(f"  {change.option}: {was}{change.new or '(default)'}")
        return lines if self.changes or not self.is_deployed else [*lines, "  No option changes."]


def propose(
    name: str, source: str | None, table: str | None, options: Mapping[str, str], *, sandbox: bool
) -> Proposal:
    named, rest = stack_options.split(options)
    settings = deployment.settle_settings(name, source, table, rest)
    if not sandbox:  # which makes the buckets that are missing
        for bucket in dict.fromkeys([settings.source.bucket, settings.table.bucket]):
            buckets.check_region(bucket)
    deployed = deployment.stands(deployment.own_stack(name))
    state = state_of(name)
    stream = activation.earlier_state(state)
    defaults = stack_options.defaults()
    kept = (stream and stream.stack) or {}
    before = {key: str(kept.get(key, default)) for key, default in defaults.items()}
    parameters = stack_options.with_needed_keys(before | named, before, settings)
    changed = changes.between(
        _options(stream.settings if stream else None, before), _options(settings, parameters)
    )
    cleaning = changes.more_cleaning(state, stream, settings, deployed=deployed)
    return Proposal(name, settings, parameters, stream is None, deployed, changed, cleaning)


def _options(settings: Settings | None, parameters: Mapping[str, str]) -> dict[str, str]:
    """As the stack will hold them, so that another spelling of the same value is no change."""
    given = from_parameters(to_parameters(settings)).given if settings else {}
    defaults = stack_options.defaults()
    own = {
        stack_options.option_name(key): value for key, value in parameters.items() if value != defaults[key]
    }
    return {**given, **own}

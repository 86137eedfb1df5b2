"""What every deployment does, in the sandbox or not: settle the settings, and await the first listing."""

import time
from collections.abc import Mapping
from typing import TYPE_CHECKING

from botocore.exceptions import ClientError

from tidyload import activation, aws
from tidyload.errors import SettingsError
from tidyload.parameters import to_parameters
from tidyload.registry import resource_name
from tidyload.settings import Settings, documented_names, parse_settings
from tidyload.state import State, state_of

if TYPE_CHECKING:
    from mypy_boto3_cloudformation.type_defs import StackTypeDef

LISTING_WAIT_SECONDS = 20


def settle_settings(name: str, source: str | None, table: str | None, options: Mapping[str, str]) -> Settings:
    """The settings after this deployment. An update keeps what it does not name."""
    resource_name(name)
    named = documented_names(options)
    try:
        stream = activation.earlier_state(state_of(name))
    except aws.SERVICE_ERRORS:
        if source and table:  # Wrong settings are worth knowing about, even with AWS out of reach.
            parse_settings(source, table, named)
        raise
    if stream:
        source, table, named = source or stream.source, table or stream.table, stream.options | named
    if not source or not table:
        raise SettingsError(f"{name} is a new stream, so it needs both --source and --table.")
    settings = parse_settings(source, table, named)
    to_parameters(settings)
    activation.check(state_of(name), settings)
    activation.check_table(state_of(name), settings)
    return settings


def find_stack(name: str) -> "StackTypeDef | None":
    try:
        stack = aws.cloudformation().describe_stacks(StackName=resource_name(name))["Stacks"][0]
    except ClientError as error:
        if "does not exist" in str(error):
            return None
        raise
    return None if stack["StackStatus"] == "DELETE_COMPLETE" else stack


def stack_parameters(name: str, settings: Settings, stack: "StackTypeDef | None") -> dict[str, str]:
    if stack:
        kept = {each["ParameterKey"]: each["ParameterValue"] for each in stack.get("Parameters", [])}
    else:
        kept = {"ExistingState": str(state_of(name).streams.exists()).lower()}
    return kept | to_parameters(settings) | {"StreamName": name}


def await_listing(state: State) -> bool:
    """Wait a little for the listing that a deployment starts. False if it is still going."""
    give_up = time.monotonic() + LISTING_WAIT_SECONDS
    while time.monotonic() < give_up:
        stream = state.stream()
        if stream.listed_time and stream.listed_time >= stream.deploy_time:
            return True
        time.sleep(0.1)
    return False

"""The stack's two custom resources: one checks the settings first, and one puts them in force last."""

import json
import time
import urllib.request

from aws_lambda_powertools.utilities.data_classes import CloudFormationCustomResourceEvent
from aws_lambda_powertools.utilities.typing import LambdaContext

from tidyload import activation, aws
from tidyload.errors import SettingsError
from tidyload.handling import Event, logger, step, stream_state
from tidyload.locations import Location
from tidyload.parameters import derived, from_parameters
from tidyload.registry import resource_name

IAM_LAG_SECONDS = 40


@step
def handler(event: Event, context: LambdaContext) -> Event:
    request = CloudFormationCustomResourceEvent(event)
    reply = {name: event[name] for name in ("StackId", "RequestId", "LogicalResourceId")}
    reply["PhysicalResourceId"] = event.get("PhysicalResourceId", request.logical_resource_id)
    try:
        # Deleting a stack undoes nothing: the state stays, and others may rely on the bucket's events.
        data = {} if request.request_type == "Delete" else _apply(request)
        reply |= {"Status": "SUCCESS", "Data": data}
    except Exception as error:  # With no reply, CloudFormation would wait until it times out.
        logger.exception("setup failed")
        reply |= {"Status": "FAILED", "Reason": str(error)[:1500]}
    body = json.dumps(reply, ensure_ascii=False).encode()
    put = urllib.request.Request(request.response_url, body, {"Content-Type": ""}, method="PUT")
    urllib.request.urlopen(put, timeout=30).close()
    return {"status": reply["Status"]}


def _apply(request: CloudFormationCustomResourceEvent) -> dict[str, str]:
    properties, state = request.resource_properties, stream_state()
    settings = from_parameters(properties)
    if request.resource_type == "Custom::Settings":
        if request.old_resource_properties and request.old_resource_properties["StreamName"] != state.name:
            raise SettingsError("StreamName cannot change. Deploy another stack for another stream.")
        activation.check(state, settings)
        unadopted = request.request_type == "Create" and properties["ExistingState"] == "false"
        if unadopted and activation.earlier_state(state):
            raise SettingsError(
                f"An earlier stack left the state of {state.name}. Set ExistingState=true to go on from it."
            )
        return derived(settings)

    if settings.clean_source == "MOVE" and settings.archive:
        _check_archive(state.name, settings.archive)
    activation.send_events(settings.source.bucket)
    activation.activate(state, settings, properties["Workflow"])
    discover = resource_name(state.name, "discover")
    aws.lambdas().invoke(FunctionName=discover, InvocationType="Event", Payload='{"action": "list"}')
    return {}


def _check_archive(stream: str, archive: Location) -> None:
    """C10. The clean function's policy has only just changed, and IAM takes a while to agree."""
    payload = json.dumps({"action": "check", "archive": archive.uri})
    give_up = time.monotonic() + IAM_LAG_SECONDS
    while True:
        reply = aws.lambdas().invoke(FunctionName=resource_name(stream, "clean"), Payload=payload)
        result = json.load(reply["Payload"])
        if not (error := result.get("error") or result.get("errorMessage")):
            return
        if time.monotonic() > give_up:
            raise SettingsError(
                f"cleanSource.moveDestination {archive.uri} is not writable: {error} "
                "Check the bucket's policy and its encryption key."
            )
        time.sleep(2)

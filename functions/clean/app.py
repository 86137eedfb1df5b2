"""Moves or deletes the files that are due."""

from dataclasses import asdict

from aws_lambda_powertools.utilities.typing import LambdaContext
from botocore.exceptions import ClientError

from tidyload.cleaning.archive import check_writable
from tidyload.handling import Event, count, step, stream_state
from tidyload.locations import parse_location
from tidyload.state.lease import Lease
from tidyload.steps.clean import Cleaning, clean


@step
def handler(event: Event, context: LambdaContext) -> Event:
    if event.get("action") == "check":  # Only this function's role can tell whether it may write there.
        try:
            check_writable(parse_location("archive", event["archive"]))
        except ClientError as error:
            return {"error": str(error)}
        return {"error": None}
    lease, last = Lease(**event["lease"]), Cleaning(**event["cleaning"])
    result = clean(stream_state(), lease, last, lambda: context.get_remaining_time_in_millis() / 1000)
    count(FilesCleaned=result.cleaned)
    return asdict(result)

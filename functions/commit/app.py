"""Commits a batch to the Delta table, and on a schedule keeps the table healthy."""

from dataclasses import asdict

from aws_lambda_powertools.utilities.typing import LambdaContext

from tidyload.errors import LeaseLost
from tidyload.handling import Event, count, step, stream_state
from tidyload.state.lease import Lease
from tidyload.steps.commit import Committed, commit
from tidyload.steps.maintain import maintain


@step
def handler(event: Event, context: LambdaContext) -> Event:
    if event.get("action") == "maintain":
        return asdict(maintain(stream_state(), lambda: context.get_remaining_time_in_millis() / 1000))
    try:
        done = commit(stream_state(), Lease(**event["lease"]), event["batch"], event["reports"])
    except LeaseLost:
        done = Committed()
    count(
        FilesIngested=done.files_ingested,
        FilesSkipped=done.files_skipped,
        Rows=done.rows,
        RescuedRows=done.rescued_rows,
    )
    return asdict(done)

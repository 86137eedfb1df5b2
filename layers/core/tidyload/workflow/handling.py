"""What every handler shares: its stream, structured logs and metrics."""

import gc
import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from aws_lambda_powertools import Logger, Metrics
from aws_lambda_powertools.metrics import MetricUnit
from aws_lambda_powertools.utilities.typing import LambdaContext

from tidyload import aws, engine
from tidyload.aws.registry import resource_name
from tidyload.state import State, state_of

Event = dict[str, Any]
Handler = Callable[[Event, LambdaContext], Event]

logger = Logger(service="tidyload")
metrics = Metrics(namespace="tidyload", service="tidyload")

# A full collection walks boto3's models and every module, and a batch's many records would set off several.
gc.set_threshold(*gc.get_threshold()[:2], 100)
engine.clear_scratch()

ALARM_METRICS = ("Problems", "NewProblems")
_counts: Counter[str] = Counter()


def open_batch(state: State, event: Event) -> str:
    """The workflow always names the batch. A sample event cannot know the name, so it leaves it out."""
    return event["batch"] if "batch" in event else state.stream().progress.open_batch or "0-none"


def invoke_later(state: State, function: str, action: str, **more: object) -> None:
    """Have one of the stream's functions act in an invocation of its own."""
    aws.invoke_later(resource_name(state.name, function), {"action": action, **more})


def stack_status(stack_id: str) -> str:
    return aws.cloudformation().describe_stacks(StackName=stack_id)["Stacks"][0]["StackStatus"]


def count(**counts: int) -> None:
    """For the step's line in the log, and for the metrics."""
    _counts.update(counts)


@contextmanager
def tolerated(message: str, **counts: int) -> Iterator[None]:
    """A fault ends the block, and is only logged and counted."""
    try:
        yield
    except Exception:
        logger.exception(message)
        count(**counts)


def handler_for(act: Callable[[State, Event, Callable[[], float]], Event]) -> Handler:
    """`act` gets the state of the event's table, the event, and a way to ask for the seconds that are left.

    Its result is logged, so it holds ids and counts but never a row's values.
    """

    def run(event: Event, context: LambdaContext) -> Event:
        # The workflow's first and last steps get the whole of a run's input.
        table = (event.get("request") or event.get("run") or event).get("table")
        stream = os.environ["STREAM_NAME"]
        state = state_of(stream).of_table(table or "")
        logger.append_keys(stream=stream, table=state.table_name or None)
        try:
            result = act(state, event, lambda: context.get_remaining_time_in_millis() / 1000)
        finally:
            counts = dict(+_counts)
            _counts.clear()
            _send_metrics(stream, counts)
        logger.info("step done", result=result, counts=counts or None)
        return result

    handler: Handler = logger.inject_lambda_context(run, clear_state=True)
    return handler


def _send_metrics(stream: str, counts: dict[str, int]) -> None:
    """CloudWatch bills a metric for each hour in which it has data, so only what is watched is sent."""
    if names := [name for name in counts if name in ALARM_METRICS or os.environ.get("DASHBOARD") == "true"]:
        metrics.add_dimension("stream", stream)
        for name in names:
            metrics.add_metric(name, MetricUnit.Count, counts[name])
        metrics.flush_metrics()

"""What a deployment checks before it changes anything, and does once the stack stands."""

import time
import uuid
from typing import Any

from botocore.exceptions import ClientError
from pynamodb.exceptions import GetError

from tidyload import aws, registry, table
from tidyload.errors import SettingsError
from tidyload.registry import Registration
from tidyload.settings import Settings
from tidyload.state import STREAM_ID, State
from tidyload.state.records import FORMAT, Stream


def earlier_state(state: State) -> Stream | None:
    try:
        return state.find_stream()
    except GetError as error:
        if error.cause_response_code == "ResourceNotFoundException":
            return None
        raise


def check(state: State, settings: Settings) -> None:
    """Refuse settings that are at odds with the stream's past, or with the other streams."""
    if stream := earlier_state(state):
        if (stream.source, stream.table) != (settings.source.uri, settings.table.uri):
            raise SettingsError(
                f"The stream {stream.name} loads {stream.source} into {stream.table}, and that cannot "
                "change. For another source or table, deploy a stream with another name."
            )
        if stream.options != settings.given:
            snapshot = table.open_table(settings.table)
            settings.reading.check_against(table.data_columns(snapshot))
            table.check_partitioning(snapshot, settings)
    for other in registry.streams():
        if other.name != state.name:
            _check_beside(settings, other)


def _check_beside(settings: Settings, other: Registration) -> None:
    archive = settings.archive if settings.clean_source == "MOVE" else None
    pairs = [
        ("table", settings.table, "source", other.source),
        ("cleanSource.moveDestination", archive, "source", other.source),
        ("cleanSource.moveDestination", archive, "table", other.table),
        ("source", settings.source, "table", other.table),
        ("source", settings.source, "archive", other.archive),
        ("table", settings.table, "archive", other.archive),
    ]
    if settings.table != other.table:
        pairs.append(("table", settings.table, "table", other.table))
    for name, ours, role, theirs in pairs:
        if ours and theirs and ours.overlaps(theirs):
            raise SettingsError(
                f"The {name} {ours.uri} overlaps the {role} of the stream {other.name}, {theirs.uri}. "
                "Use a folder outside it."
            )
    if not settings.source.overlaps(other.source):
        return
    if settings.table == other.table:
        raise SettingsError(
            f"The stream {other.name} loads {other.source.uri} into the same table, so files would be "
            "loaded twice. Use another table, or update that stream."
        )
    if "OFF" not in (settings.clean_source, other.clean_source):
        raise SettingsError(
            f"The stream {other.name} already cleans {other.source.uri}, and only one stream may. "
            "Use cleanSource=OFF here: that stream keeps each file until this one has it."
        )


def activate(state: State, settings: Settings, workflow: str) -> None:
    """Put the settings in force, in new state or in the state that an earlier stack left."""
    now = time.time()
    fresh = state.streams(
        *STREAM_ID,
        format=FORMAT,
        name=state.name,
        uid=uuid.uuid4().hex[:16],
        create_time=now,
        deploy_time=now,
        source=settings.source.uri,
        table=settings.table.uri,
        options=dict(settings.given),
        workflow=workflow,
        relist_time=now,
    )
    if not fresh.create():
        # New filters may want files that the old ones passed over, so the source is listed again.
        actions = Stream.setting(options=fresh.options, workflow=workflow, deploy_time=now, relist_time=now)
        state.stream().change(actions)


def send_events(bucket: str) -> None:
    """Turn on the bucket's EventBridge delivery. The call replaces every rule, so the others are kept."""
    try:
        reply: dict[str, Any] = dict(aws.s3().get_bucket_notification_configuration(Bucket=bucket))
    except ClientError as error:
        if aws.code(error) == "NoSuchBucket":
            raise SettingsError(
                f"The bucket {bucket} does not exist. Create it, then deploy again."
            ) from None
        raise
    if "EventBridgeConfiguration" not in reply:
        rules: Any = {name: value for name, value in reply.items() if name != "ResponseMetadata"}
        aws.s3().put_bucket_notification_configuration(
            Bucket=bucket,
            NotificationConfiguration=rules | {"EventBridgeConfiguration": {}},
            SkipDestinationValidation=True,
        )

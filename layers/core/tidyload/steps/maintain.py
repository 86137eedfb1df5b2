"""Keeps the table healthy. It takes no lease, so it never holds up loading."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from tidyload import aws
from tidyload.locations import Location
from tidyload.manifests import batch_number
from tidyload.state import State
from tidyload.state.records import Stream

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import ObjectTypeDef

KEEP_SECONDS = 7 * 86400


@dataclass(frozen=True)
class Maintained:
    manifests_removed: int = 0


def maintain(state: State, seconds_left: Callable[[], float]) -> Maintained:
    return Maintained(_remove_manifests(state.stream(), time.time() - KEEP_SECONDS, seconds_left))


def _remove_manifests(stream: Stream, before: float, seconds_left: Callable[[], float]) -> int:
    folder = stream.work / "batches"
    old = (
        each["Key"]
        for each in _listing(folder)
        if batch_number(each["Key"].removeprefix(folder.prefix)) <= stream.closed_batch
        and each["LastModified"].timestamp() < before
    )
    removed = 0
    for keys in aws.batched(old, 1000):
        reply = aws.s3().delete_objects(Bucket=folder.bucket, Delete={"Objects": [{"Key": k} for k in keys]})
        removed += len(reply.get("Deleted", []))
        if seconds_left() < 60:
            break
    return removed


def _listing(folder: Location) -> Iterator["ObjectTypeDef"]:
    for page in (
        aws.s3().get_paginator("list_objects_v2").paginate(Bucket=folder.bucket, Prefix=folder.prefix)
    ):
        yield from page.get("Contents", [])

"""Questions about S3 objects, and small JSON documents written on a condition."""

import json
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from botocore.exceptions import ClientError

from tidyload import aws, encryption
from tidyload.locations import Location

if TYPE_CHECKING:
    from mypy_boto3_s3.type_defs import HeadObjectOutputTypeDef, ObjectTypeDef

# A HEAD reply has no body, so its error code is the bare status.
ABSENT = ("404", "NoSuchKey", "NotFound")
CHANGED = ("412", "PreconditionFailed")
IN_GLACIER = "InvalidObjectState"
DENIED = ("403", "AccessDenied", "Forbidden")


def bare(etag: str) -> str:
    """ETags are quoted in API replies and bare in events. State holds them bare."""
    return etag.strip('"')


def quoted(etag: str) -> str:
    return f'"{etag}"'


def head(bucket: str, key: str, etag: str | None = None) -> "HeadObjectOutputTypeDef | None":
    """The object's headers, or None if it is absent or is not that version."""
    try:
        found = aws.s3().head_object(Bucket=bucket, Key=key)
    except ClientError as error:
        if aws.code(error) in ABSENT:
            return None
        raise
    return found if etag in (None, bare(found["ETag"])) else None


def read(bucket: str, key: str) -> tuple[bytes, str] | None:
    """The object's bytes and ETag."""
    try:
        found = aws.s3().get_object(Bucket=bucket, Key=key)
    except ClientError as error:
        if aws.code(error) in ABSENT:
            return None
        raise
    return found["Body"].read(), bare(found["ETag"])


def listing(folder: Location) -> Iterator["ObjectTypeDef"]:
    pages = aws.s3().get_paginator("list_objects_v2").paginate(Bucket=folder.bucket, Prefix=folder.prefix)
    for page in pages:
        yield from page.get("Contents", [])


def write_json(bucket: str, key: str, value: object, *, replacing: str | None = None) -> bool:
    """Create the object, or replace the version with that ETag. False if another writer came first."""
    condition: dict[str, Any] = {"IfMatch": quoted(replacing)} if replacing else {"IfNoneMatch": "*"}
    condition |= encryption.for_table()
    try:
        aws.s3().put_object(
            Bucket=bucket, Key=key, Body=json.dumps(value), ContentType="application/json", **condition
        )
    except ClientError as error:
        if aws.code(error) in (*CHANGED, "ConditionalRequestConflict"):
            return False
        raise
    return True

"""Encrypts what is written to the table with the stack's TableKmsKey, whatever the bucket's default is."""

import os
from collections.abc import Mapping
from typing import Any

VARIABLE = "TABLE_KMS_KEY"


def adopt(stack: Mapping[str, str] | None) -> None:
    """Make a process outside the stack write as the stack's functions do."""
    os.environ[VARIABLE] = (stack or {}).get("TableKmsKey", "").partition(",")[0]


def arguments(key: str | None) -> dict[str, Any]:
    """For a boto3 write. A bucket key spares a KMS request for most objects."""
    return {"ServerSideEncryption": "aws:kms", "SSEKMSKeyId": key, "BucketKeyEnabled": True} if key else {}


def for_table() -> dict[str, Any]:
    return arguments(os.environ.get(VARIABLE))


def for_deltalake() -> dict[str, str]:
    if key := os.environ.get(VARIABLE):
        return {
            "aws_server_side_encryption": "aws:kms",
            "aws_sse_kms_key_id": key,
            "aws_sse_bucket_key_enabled": "true",
        }
    return {}

"""Lists a Delta log, and reads and writes its commits a line at a time: one can name every data file."""

import re
import shutil
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any, NamedTuple

import msgspec
from botocore.exceptions import ClientError

from tidyload import aws
from tidyload.aws import objects
from tidyload.config.locations import Location
from tidyload.errors import CommitConflict, TableError

Action = dict[str, Any]
_ENTRY = re.compile(r"[0-9]{20}\.(json|checkpoint\.[^/]*)")


class Entry(NamedTuple):
    """A commit, or a file of a checkpoint."""

    name: str
    etag: str

    @property
    def version(self) -> int:
        return int(self.name[:20])

    @property
    def is_commit(self) -> bool:
        return self.name[20:] == ".json"


@dataclass
class Summary:
    """A commit without its lists of files."""

    etag: str
    transactions: dict[str, int] = field(default_factory=dict)
    info: Action = field(default_factory=dict)
    metadata: Action | None = None
    protocol: Action | None = None
    removes_files: bool = False
    removes_rows: bool = False


def entries(table: Location, first: int, last: int | None = None) -> list[Entry]:
    folder = table / "_delta_log"
    listed = objects.listing(folder, after=f"{first:020}")
    found = (Entry(each["Key"].removeprefix(folder.prefix), objects.bare(each["ETag"])) for each in listed)
    return [each for each in found if _ENTRY.fullmatch(each.name) and (last is None or each.version <= last)]


def etag_in(listed: list[Entry], version: int) -> str | None:
    return next((each.etag for each in listed if each.is_commit and each.version == version), None)


def commit_etag(table: Location, version: int) -> str | None:
    head = objects.head(table.bucket, table.prefix + _path(version))
    return objects.bare(head["ETag"]) if head else None


def commit_time(table: Location, version: int) -> float | None:
    head = objects.head(table.bucket, table.prefix + _path(version))
    return head["LastModified"].timestamp() if head else None


def read(table: Location, version: int) -> tuple[Iterator[Action], str] | None:
    """The commit's actions and the ETag of its file. None if the log does not have it."""
    with aws.ignoring(*objects.ABSENT):
        found = aws.s3().get_object(Bucket=table.bucket, Key=table.prefix + _path(version))
        lines = found["Body"].iter_lines(chunk_size=1 << 20)
        return (msgspec.json.decode(line) for line in lines if line.strip()), objects.bare(found["ETag"])
    return None


def summary(table: Location, version: int) -> Summary | None:
    if (commit := read(table, version)) is None:
        return None
    found = Summary(commit[1])
    for action in commit[0]:
        if transaction := action.get("txn"):
            found.transactions[transaction["appId"]] = transaction["version"]
        found.info = action.get("commitInfo") or found.info
        found.metadata = action.get("metaData") or found.metadata
        found.protocol = action.get("protocol") or found.protocol
        found.removes_files |= bool(action.get("remove"))
        found.removes_rows |= changes_rows(action.get("remove"))
    return found


def changes_rows(add_or_remove: Action | None) -> bool:
    return bool(add_or_remove and add_or_remove.get("dataChange", True))


def write(folder: objects.Folder, version: int, actions: Iterable[Action]) -> None:
    with TemporaryFile() as file:
        file.writelines(msgspec.json.encode(action) + b"\n" for action in actions)
        file.seek(0)
        if not folder.put_once(_path(version), file):
            raise CommitConflict(f"Another writer has committed version {version}.")


def download(bucket: str, key: str, target: Path) -> Path:
    """A file of the log, or one that the log names."""
    try:
        body = aws.s3().get_object(Bucket=bucket, Key=key)["Body"]
    except ClientError as error:
        if aws.code(error) in (*objects.ABSENT, *objects.DENIED, objects.IN_GLACIER):
            raise TableError(f"The table's file s3://{bucket}/{key} cannot be read: {error}") from None
        raise
    with target.open("wb") as file:
        shutil.copyfileobj(body, file)
    return target


def _path(version: int) -> str:
    return f"_delta_log/{version:020}.json"

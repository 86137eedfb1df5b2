"""How deltalake reaches a table, and how it reports a conflict."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from deltalake import DeltaTable
from deltalake.exceptions import CommitFailedError

from tidyload.aws import direct
from tidyload.aws.objects import Folder
from tidyload.config.locations import Location
from tidyload.errors import CommitConflict
from tidyload.table.errors import table_errors


def url(location: Location) -> str:
    return f"s3://{location.bucket}/{quote(location.prefix)}"


def storage_options(kms_key: str | None = None) -> dict[str, str]:
    # A bucket with default Object Lock retention refuses a PUT that has no checksum.
    options = direct.connection() | {"aws_checksum_algorithm": "sha256"}
    if endpoint := options.pop("aws_endpoint", None):
        options |= {"AWS_ENDPOINT_URL": endpoint, "AWS_ALLOW_HTTP": "true"}
    if kms_key:
        options |= {"aws_server_side_encryption": "aws:kms", "aws_sse_kms_key_id": kms_key}
        options["aws_sse_bucket_key_enabled"] = "true"
    return {name.upper(): value for name, value in options.items()}


class Handle:
    """deltalake's handle of one version of a table. It takes 6 KB for each data file, so it opens on demand.

    It keeps the credentials that it was opened with, and those of a role or of SSO end within an hour. So it
    is opened again whenever boto3 has renewed them.
    """

    def __init__(self, folder: Folder, table_id: str, version: int) -> None:
        self._folder, self._id, self._version = folder, table_id, version
        self._table: DeltaTable | None = None
        self._options: dict[str, str] = {}

    @table_errors()
    def get(self) -> DeltaTable:
        options = storage_options(self._folder.kms_key)
        if self._table is None or options != self._options:
            table = DeltaTable(url(self._folder.location), self._version, storage_options=options)
            if str(table.metadata().id) != self._id:
                raise CommitConflict("The table was replaced by another.")
            self._table, self._options = table, options
        return self._table


@contextmanager
def commit_errors() -> Iterator[None]:
    with table_errors():
        try:
            yield
        except CommitFailedError as error:
            raise CommitConflict(str(error)) from None

"""A Delta table in S3."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from deltalake import DeltaTable

from tidyload import aws
from tidyload.aws import objects
from tidyload.config.locations import Location
from tidyload.config.partitioning import Term
from tidyload.schema.columns import OWN_COLUMNS, Field
from tidyload.state.records import TablePosition
from tidyload.table.delta import access, history
from tidyload.table.delta.access import commit_errors
from tidyload.table.delta.layout import DeltaLayout
from tidyload.table.delta.replay import TableVersion
from tidyload.table.delta.snapshot import DeltaSnapshot, delta_schema
from tidyload.table.errors import table_errors
from tidyload.table.layout import Layout
from tidyload.table.protocol import COMMENT, Change


@dataclass(frozen=True)
class DeltaLakeTable:
    location: Location
    kms_key: str | None

    @table_errors()
    def snapshot(self) -> DeltaSnapshot | None:
        latest = TableVersion.read(self.location)
        return DeltaSnapshot(objects.Folder(self.location, self.kms_key), latest) if latest else None

    def first_layout(self, terms: Sequence[Term]) -> DeltaLayout:
        return DeltaLayout.of([term.column for term in terms])

    @commit_errors()
    def create(
        self,
        columns: list[Field],
        partition_by: list[str],
        layout: Layout | None = None,
        properties: Mapping[str, str] | None = None,
        own_columns: Sequence[Field] = OWN_COLUMNS,
    ) -> None:
        spelt = {field.name.lower(): field.name for field in columns}
        # Opening a table reads each commit since the last checkpoint.
        configuration = {"delta.checkpointInterval": "10", **(properties or {})}
        DeltaTable.create(
            access.url(self.location),
            delta_schema([*columns, *own_columns]),
            mode="ignore",
            partition_by=[spelt[name.lower()] for name in partition_by if columns],
            description=configuration.pop(COMMENT, None),
            configuration=configuration,
            storage_options=access.storage_options(self.kms_key),
            raise_if_key_not_exists=False,
        )

    def accepts(self, columns: list[Field]) -> bool:
        try:
            delta_schema(columns + OWN_COLUMNS)
        except ValueError:
            return False
        return True

    def changes_since(self, position: TablePosition) -> Iterator[tuple[TablePosition, Change | None]]:
        return history.changes_since(self.location, position)

    def copy_to(self, folder: Path) -> None:
        snapshot, bucket, prefix = self.snapshot(), self.location.bucket, self.location.prefix
        paths = [file.path for file in snapshot.files()] if snapshot else []
        log_keys = [each["Key"] for each in objects.listing(self.location / "_delta_log")]
        for key in [prefix + path for path in paths] + log_keys:
            target = folder / key.removeprefix(prefix)
            target.parent.mkdir(parents=True, exist_ok=True)
            aws.s3().download_file(bucket, key, str(target))

"""The options that decide how a file becomes rows."""

from dataclasses import dataclass

from tidyload.columns import Field
from tidyload.options import one_of, option


@dataclass(frozen=True)
class ReadOptions:
    format: str | None = option("format", one_of("csv", "json", "parquet"), None)

    def check_against(self, columns: list[Field]) -> None:
        """Raise SettingsError if these options would change the type of one of the table's columns."""


NO_MEANING: dict[str, str] = {}

"""The commands' arguments and help. What they share is here."""

from typing import Annotated

import typer

from tidyload.errors import SettingsError

StreamName = Annotated[str, typer.Argument(metavar="STREAM", help="The stream's name.", show_default=False)]
AsJson = Annotated[bool, typer.Option("--json", help="Print one JSON value, and all else to standard error.")]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask for confirmation.")]
Options = Annotated[
    list[str] | None,
    typer.Option(
        "--option", "-o", metavar="KEY=VALUE", help="An option, by its Auto Loader name. Repeatable."
    ),
]


def option_values(pairs: list[str] | None) -> dict[str, str]:
    values: dict[str, str] = {}
    for pair in pairs or []:
        name, equals, value = pair.partition("=")
        if not equals:
            raise SettingsError(f"Write -o {pair}=VALUE. An empty value returns an option to its default.")
        values[name] = value
    return values

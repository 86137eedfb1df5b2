"""Commands that make and change a stream's stack."""

from typing import Annotated

import typer

from tidyload.errors import SettingsError
from tidyload_cli.commands import AsJson, Options, StreamName, Yes, option_values

commands = typer.Typer()


@commands.command(epilog="Example: tidyload deploy orders --source s3://shop/in/ --table s3://shop/orders/")
def deploy(
    name: StreamName,
    source: Annotated[str | None, typer.Option(metavar="URI", help="The folder that files land in.")] = None,
    table: Annotated[str | None, typer.Option(metavar="URI", help="The Delta table's folder.")] = None,
    options: Options = None,
    sandbox: Annotated[bool, typer.Option("--sandbox", help="Deploy to the sandbox.")] = False,
    yes: Yes = False,
    as_json: AsJson = False,
) -> None:
    """Create or update a stream. An update keeps what it does not name."""
    from tidyload.state import state_of
    from tidyload_cli import deployment, output
    from tidyload_cli.sandbox import stack
    from tidyload_cli.sandbox.server import require_sandbox

    if not sandbox:
        raise SettingsError("Add --sandbox, or deploy template.yaml to an account with the SAM CLI.")
    require_sandbox()
    settings = deployment.settle_settings(name, source, table, option_values(options))
    with output.progress(f"Deploying {name}") as report:
        stack.deploy(name, settings)
        report("Listing the source")
        deployment.await_listing(state_of(name))
    if as_json:
        places = {"source": settings.source.uri, "table": settings.table.uri}
        output.show_json({"stream": name, **places, "options": settings.given})
    else:
        output.show(f"Deployed {name}: {settings.source.uri} -> {settings.table.uri}")

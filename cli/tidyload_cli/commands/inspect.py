"""Commands that show a stream's state."""

from typing import Annotated

import typer

from tidyload.errors import SettingsError
from tidyload_cli.commands import AsJson, StreamName

commands = typer.Typer()


@commands.command(epilog="Example: tidyload files orders --state SKIPPED_CORRUPTED")
def files(
    name: StreamName,
    wanted: Annotated[str | None, typer.Option("--state", metavar="STATE", help="Only this state.")] = None,
    prefix: Annotated[
        str | None, typer.Option(help="Only paths that start so: a URI, or below the source.")
    ] = None,
    as_json: AsJson = False,
) -> None:
    """List each file's state, with the columns of cloud_files_state."""
    from tidyload import aws
    from tidyload.file_rows import file_rows
    from tidyload.state.files import FileState
    from tidyload_cli import output, streams

    if wanted and wanted.upper() not in list(FileState):
        raise SettingsError(f"{wanted!r} is not a state. Use one of {', '.join(FileState)}.")
    state, stream = streams.find(name)
    # A bare prefix may be a key's start, as the AWS CLI takes it, or a path below the source.
    starts = (streams.key_of(stream, prefix), prefix) if prefix else ("",)
    found = (file for file in state.files.scan() if file.key.startswith(starts))
    rows = (
        row
        for row in file_rows(state, stream, found)
        if not wanted or row["ingestion_state"] == wanted.upper()
    )
    pages = (
        sorted(page, key=lambda row: (row["path"], row["discovery_time"])) for page in aws.batched(rows, 5000)
    )
    if as_json:
        output.show_json_array(row for page in pages for row in page)
        return
    empty = True
    for page in pages:
        empty = False
        for row in page:
            row["commit_time"] = (row["commit_time"] or "")[:19]
            row["note"] = row["error"] or row["move_location"] or (row["archive_time"] and "deleted")
        output.show_table(["path", "ingestion_state", "rows", "commit_time", "note"], page)
    if empty:
        output.say("No files.")


@commands.command(epilog="Example: tidyload status orders")
def status(name: StreamName, as_json: AsJson = False) -> None:
    """Show the backlog, the last run, the quarantine, what is due for cleaning, and what blocks it."""
    from tidyload_cli import output, streams
    from tidyload_cli.status import describe, status

    result = status(*streams.find(name))
    if as_json:
        output.show_json(result)
    else:
        for label, text in describe(result):
            output.show(f"{label:<14}{text}")

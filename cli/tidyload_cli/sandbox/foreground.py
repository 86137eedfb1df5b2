"""`tidyload sandbox start`: a sandbox that lasts, with its state in a folder."""

import fcntl
import json
import shlex
import signal
from contextlib import suppress
from pathlib import Path

from tidyload.errors import TidyloadError
from tidyload_cli import output
from tidyload_cli.sandbox.server import running


def serve(directory: Path, port: int, *, as_json: bool) -> None:
    directory = directory.resolve()
    directory.mkdir(parents=True, exist_ok=True)
    env_file = directory / "env"
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with (directory / "port").open("a+") as port_file, suppress(KeyboardInterrupt):
        try:
            fcntl.flock(port_file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise TidyloadError(f"A sandbox is already running in {directory}.") from None
        env_file.unlink(missing_ok=True)
        # Saved queue addresses hold the port, and so do the shells that have read the env file.
        port_file.seek(0)
        try:
            with running(directory, port or int(port_file.read() or 0)) as sandbox:
                port_file.truncate(0)
                print(sandbox.port, file=port_file, flush=True)
                draft = directory / "env.new"
                draft.write_text("".join(f"export {name}={value}\n" for name, value in sandbox.env.items()))
                draft.replace(env_file)  # Scripts wait for this file, so it appears whole.
                endpoint = sandbox.env["AWS_ENDPOINT_URL"]
                if as_json:
                    print(json.dumps({"endpoint": endpoint, "env": str(env_file)}), flush=True)
                output.say(f"The sandbox is at {endpoint}. Ctrl-C stops it. In another shell, run:")
                output.say(f"  source {shlex.quote(str(env_file))}")
                sandbox.process.wait()
                raise TidyloadError(f"The sandbox ended by itself. See {directory / 'log'}.")
        finally:
            env_file.unlink(missing_ok=True)

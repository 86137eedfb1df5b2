"""Real steps, each in a thread that moves only when told to, a request at a time.

One actor moves at once, so a schedule always plays out the same way.
"""

import os
import threading
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

from tests.support import emulator
from tidyload import aws
from tidyload.operations.control import runs
from tidyload.table import compaction, conflicts
from tidyload.table.delta.replay import TableVersion
from tidyload.table.delta.snapshot import DeltaSnapshot
from tidyload.table.delta.table import DeltaLakeTable
from tidyload.workflow import maintain

WRITES = (
    "Put",
    "Update",
    "Delete",
    "BatchWrite",
    "BatchExecute",
    "Copy",
    "Upload",
    "Create",
    "Complete",
    "Abort",
    "Start",
    "Send",
    "Delta",
)
COMMITS = ("DeltaCommit", "UpdateTable", "UpdateTableMetadataLocation")
# "twice" is the SDK's own retry after a reply that was lost.
FAULTS = ("crash before", "crash after", "throttled", "unknown outcome", "twice")
FOREVER = 10**9

_local = threading.local()


class Crash(BaseException):
    """The function is killed. No handler of errors sees it, and it makes no further request."""


class StepFailed(Exception):
    """An invocation or a command has failed, for a reason that the schedule gave it."""


def is_write(operation):
    return operation.startswith(WRITES)


def current():
    return getattr(_local, "actor", None)


class Actor:
    def __init__(self, name, script):
        self.name, self.done, self.error = name, False, None
        self.dead = self.hurt = self.in_call = False
        self.invocations = 0
        self.fault_for = lambda operation, params: None
        self._budget, self._until = 0, None
        self._go, self._paused = threading.Semaphore(0), threading.Semaphore(0)
        threading.Thread(target=self._run, args=[script], daemon=True).start()

    def move(self, requests=FOREVER, until=None):
        """Go on for that many requests, or until just before one that `until` picks."""
        if not self.done:
            self._budget, self._until = requests, until
            self._go.release()
            assert self._paused.acquire(timeout=300), f"{self.name} hangs"
        if self.error:
            error, self.error = self.error, None
            raise error
        return self

    def pause(self):
        stream = os.environ.get("STREAM_NAME", "")  # Each function has an environment of its own.
        self._paused.release()
        self._go.acquire()
        os.environ["STREAM_NAME"] = stream

    def request(self, operation, params, send):
        while not self.dead and (self._budget <= 0 or (self._until and self._until(operation, params))):
            self.pause()
        self._budget -= 1
        fault = None if self.dead else self.fault_for(operation, params)
        self.hurt |= fault not in (None, "twice")
        if fault in ("crash after", "unknown outcome", "twice"):
            try:
                send()
            except Exception:
                if fault == "twice":
                    raise
        self.dead |= fault in ("crash before", "crash after")
        if self.dead:
            raise Crash
        if fault in ("throttled", "unknown outcome"):
            raise emulator.refusal("SlowDown" if fault == "throttled" else "InternalError", operation, 503)
        return send()

    def _run(self, script):
        _local.actor = self
        self._go.acquire()
        try:
            script()
        except BaseException as error:
            self.error = error
        self.done = True
        self._paused.release()


@contextmanager
def directing():
    """Put each request of each actor, and each read of the table and commit to it, in the actor's hands."""

    def intercept(operation, params, send):
        actor = current()
        return actor.request(operation, params, send) if actor and actor.in_call else send()

    def as_request(operation, function):
        return lambda *given, **named: emulator.through_hooks(
            operation, {}, lambda: function(*given, **named)
        )

    def read_log(*given, read=TableVersion.read):
        """As one request: its listing fixes the version, and the other requests only fetch that."""
        if (actor := current()) is None:
            return read(*given)
        with patch.object(actor, "in_call", False):
            return read(*given)

    with ExitStack() as stack:
        stack.enter_context(emulator.hook(intercept))
        stack.enter_context(patch.object(TableVersion, "read", as_request("ReadDeltaLog", read_log)))
        stack.enter_context(
            patch.object(aws, "parallel_map", lambda work, items, **_: [work(item) for item in items])
        )
        for owner, name, operation in [
            (DeltaSnapshot, "query", "ReadDeltaRows"),
            (DeltaSnapshot, "unneeded_files", "ReadDeltaOrphans"),
            (DeltaLakeTable, "create", "DeltaCreate"),
            (DeltaSnapshot, "add_columns", "DeltaAlter"),
            (DeltaSnapshot, "commit", "DeltaCommit"),
            (DeltaSnapshot, "set_properties", "DeltaAlter"),
        ]:
            stack.enter_context(patch.object(owner, name, as_request(operation, getattr(owner, name))))
        stack.enter_context(patch.object(compaction, "MIN_SAVED_FILES", 1))
        stack.enter_context(patch.object(conflicts, "PAUSE_SECONDS", 0))
        # The simulation decides which files are old, and nobody waits for an actor that is paused.
        stack.enter_context(patch.multiple(maintain, ORPHAN_SECONDS=-5, MANIFEST_SECONDS=-5))
        stack.enter_context(patch.object(runs, "STOP_WAIT_SECONDS", -1))
        yield

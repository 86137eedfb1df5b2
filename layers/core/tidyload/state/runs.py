"""A record of what each run did."""

import time
from collections.abc import Iterator

from tidyload.state.files import MAX_ERROR
from tidyload.state.records import Run

KEEP_SECONDS = 90 * 86400


class Runs:
    def __init__(self, record: type[Run]) -> None:
        self.record = record

    def find(self, run_id: str) -> Run | None:
        return self.record.find("run", run_id)

    def all(self) -> Iterator[Run]:
        return self.record.query("run")

    def started(self, run_id: str) -> None:
        now = time.time()
        self.record("run", run_id, start_time=now, status="RUNNING", expires=int(now) + KEEP_SECONDS).create()

    def count(self, run_id: str, **counts: int) -> None:
        if actions := [getattr(Run, name).add(count) for name, count in counts.items() if count]:
            self.record("run", run_id).change(actions)

    def note(self, run_id: str, **texts: str) -> None:
        actions = [getattr(Run, name).set(text[: 2 * MAX_ERROR]) for name, text in texts.items()]
        self.record("run", run_id).change(actions)

    def ended(self, run_id: str, status: str) -> None:
        actions = [Run.status.set(status), Run.end_time.set(time.time())]
        self.record("run", run_id).change(actions, Run.status == "RUNNING")

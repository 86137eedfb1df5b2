"""Measures one round of compaction of 100,000 small data files. `python -m bench.compaction [SCALE]`.

It runs in a process of its own and without pyarrow, as in the commit function. A local folder stands for S3.
boto3 builds, signs and parses each request, and its answer is delayed by LATENCY.
"""

import io
import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from unittest.mock import patch
from urllib.parse import parse_qsl, unquote, urlsplit

from botocore.awsrequest import AWSResponse
from msgspec.structs import replace
from urllib3 import HTTPResponse

from bench.process import environment_of, peak_mib
from bench.relay import LATENCY
from tidyload import aws, engine
from tidyload.config.locations import Location
from tidyload.table import compaction
from tidyload.table.delta import access
from tidyload.table.delta.snapshot import DeltaSnapshot
from tidyload.table.delta.table import DeltaLakeTable
from tidyload.table.protocol import Commit, Transaction
from tidyload.table.writer import write_rows

FILES, ROWS_PER_FILE, COLUMNS = 100_000, 20, 20
ROUND_SECONDS = 840  # what the commit function has
_TABLE = DeltaLakeTable(Location("lake", "table/"), None)
_NO_ACCOUNT = {
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",  # No request is sent.
    "AWS_ACCESS_KEY_ID": "bench",
    "AWS_SECRET_ACCESS_KEY": "bench",
    "AWS_DEFAULT_REGION": "us-east-1",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def measure(scale: float) -> dict[str, float]:
    others = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")}
    with tempfile.TemporaryDirectory(prefix="tidyload-bench-") as root:
        for step in ("build", "compact"):
            command = [sys.executable, "-m", __spec__.name, step, root, str(round(FILES * scale))]
            printed = subprocess.check_output(command, env=others | _NO_ACCOUNT | environment_of("Commit"))
    return dict(json.loads(printed))


def _build(root: Path, files: int) -> None:
    """Each data file is a link to the same bytes."""
    kinds = (
        "(hash(range, {n}) % 1000)::BIGINT",
        "'value ' || hash(range, {n}) % 50",
        "hash(range, {n}) / 1e15",
    )
    values = ", ".join(f"{kinds[n % 3].format(n=n)} AS c{n}" for n in range(COLUMNS))
    with engine.connect() as db:
        query = f"SELECT {values} FROM range({ROWS_PER_FILE})"
        _TABLE.create(db.columns(query), [], None, None, ())
        (model,) = write_rows(db, query, _snapshot())
    folder = root / "lake" / "table"
    content = (folder / model.path).read_bytes()
    for numbers in aws.batched(range(files), 10_000):
        parts = [replace(model, path=f"part-{number:08}.parquet") for number in numbers]
        (folder / parts[0].path).write_bytes(content)
        for part in parts[1:]:
            (folder / part.path).hardlink_to(folder / parts[0].path)
        _snapshot().commit(Commit([Transaction("bench", numbers[0])], parts))
    _snapshot().delta.create_checkpoint()


def _compact(files: int) -> dict[str, float]:
    commits, commit = list[float](), DeltaSnapshot.commit

    def timed(snapshot: DeltaSnapshot, change: Commit) -> None:
        commit(snapshot, change)
        commits.append(time.monotonic())

    start, cpu = time.monotonic(), time.process_time()
    with patch.object(DeltaSnapshot, "commit", timed):
        done = compaction.compact(_TABLE, ROUND_SECONDS, bool)
    seconds, cpu, left = time.monotonic() - start, time.process_time() - cpu, _snapshot().files()
    assert not done.error and sum(file.rows or 0 for file in left) == files * ROWS_PER_FILE, done
    return {
        "files_before": files,
        "files_after": len(left),
        "backlog": done.backlog,
        "commits": len(commits),
        "seconds_to_first_commit": round(commits[0] - start, 1),
        "seconds": round(seconds, 1),
        "cpu_seconds": round(cpu, 1),
        "peak_mib": round(peak_mib()),
    }


def _snapshot() -> DeltaSnapshot:
    snapshot = _TABLE.snapshot()
    assert snapshot is not None
    return snapshot


@contextmanager
def _on_disk(root: Path) -> Iterator[None]:
    def answer(request: Any, **_: object) -> AWSResponse:
        url = urlsplit(request.url)
        path, body = root / unquote(url.path).lstrip("/"), b""
        time.sleep(LATENCY)
        if prefix := (query := dict(parse_qsl(url.query))).get("prefix"):
            keys = sorted(prefix + each.name for each in (path / prefix).iterdir())
            later = (key for key in keys if key > query.get("start-after", ""))
            listed = "".join(f"<Contents><Key>{key}</Key><ETag>0</ETag></Contents>" for key in later)
            body = f"<ListBucketResult>{listed}</ListBucketResult>".encode()
        elif request.method == "PUT":
            path.write_bytes(request.body.read())
        is_there = path.exists()
        size = len(body) or (path.stat().st_size if is_there else 0)
        headers: Any = {"Content-Length": str(size), "ETag": '"0"'}
        content = path.open("rb") if request.method == "GET" and is_there and not body else io.BytesIO(body)
        return AWSResponse(
            request.url, 200 if is_there else 404, headers, HTTPResponse(content, preload_content=False)
        )

    aws.s3().meta.events.register("before-send.s3", answer)  # type: ignore[arg-type]
    with patch.multiple(
        access, url=lambda place: str(root / place.bucket / place.prefix), storage_options=lambda _: {}
    ):
        yield


if __name__ == "__main__":
    match sys.argv[1:]:
        case [step, root, files]:
            sys.modules["pyarrow"] = None  # type: ignore[assignment]
            with _on_disk(Path(root)):
                if step == "build":
                    _build(Path(root), int(files))
                else:
                    print(json.dumps(_compact(int(files))))
        case arguments:
            print(json.dumps(measure(float(arguments[0]) if arguments else 1), indent=2))

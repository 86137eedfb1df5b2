"""Measures `alter` on many small data files. `python -m bench.alter [SCALE [TABLE_FORMAT [COPIES]]]`.

The command runs in a process of its own, against a sandbox, so that the memory is its alone. A file is
loaded while it rewrites, so its first commit conflicts. With COPIES, the table lists each data file under
that many names, and the command's requests for them are answered from the original's bytes.
"""

import io
import json
import os
import re
import subprocess
import sys
import time
from functools import lru_cache
from itertools import chain
from typing import Any
from unittest.mock import patch
from urllib.parse import unquote, urlsplit

from botocore.awsrequest import AWSResponse
from msgspec.structs import replace
from urllib3 import HTTPResponse

from bench.process import QUIET, peak_mib
from bench.stream import BenchStream
from tidyload import aws
from tidyload.loading import commit
from tidyload.state.manifests import Part
from tidyload.table import table_of
from tidyload.table.protocol import Commit, Transaction
from tidyload.table.rewrite import first_missing
from tidyload.table.writer import STEM
from tidyload.workflow.handling import logger
from tidyload_cli.main import main
from tidyload_cli.sandbox.server import throwaway

DATA_FILES = 6000
COLUMNS = 30
ROWS_PER_FILE = 20
FILES_PER_BATCH = 1000
_COPY = re.compile(r"-copy[0-9]+$")
_ALTERED = [("c1", "long"), ("c3", "string")]


def measure(scale: float, table_format: str = "delta", copies: int = 1) -> dict[str, float]:
    files = round(DATA_FILES * scale)
    with throwaway():
        stream = BenchStream({"tableFormat": table_format, "partitionBy": "shop"})
        with patch.object(commit, "first_missing", wraps=first_missing) as checked:
            for start in range(0, files, FILES_PER_BATCH):
                _load(stream, range(start, min(start + FILES_PER_BATCH, files)))
        _list_again(stream, [part for call in checked.call_args_list for part in call.args[1]], copies - 1)
        command = [sys.executable, "-m", "bench.alter", "command", stream.name]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as alter:
            while not _is_rewriting(stream):
                assert alter.poll() is None
                time.sleep(0.2)
            _load(stream, range(files, files + 1))
            measured = json.loads(alter.communicate()[0].splitlines()[-1])
        snapshot = table_of(stream.spec).snapshot()
        assert snapshot and [(each.name, each.type) for each in snapshot.columns[1:3]] == _ALTERED
        assert sum(file.rows or 0 for file in snapshot.files()) == ROWS_PER_FILE * (files * copies + 1)
    return {f"alter_{name}": value for name, value in measured.items()}


def _load(stream: BenchStream, shops: range) -> None:
    stream.load(stream.upload([(f"{shops.start}.csv", _csv(shops))]))


def _list_again(stream: BenchStream, parts: list[Part], times: int) -> None:
    for number in range(times):
        snapshot = table_of(stream.spec).snapshot()
        assert snapshot is not None
        copies = [replace(part, path=f"{part.path}-copy{number}") for part in parts]
        snapshot.commit(Commit([Transaction("bench", number)], copies))


def _answer_for_a_copy(request: Any, **_: object) -> AWSResponse | None:
    path = unquote(urlsplit(request.url).path)
    if not _COPY.search(path):
        return None
    body = _original(*_COPY.sub("", path).lstrip("/").split("/", 1))
    headers: Any = {"Content-Length": str(len(body)), "ETag": '"0"'}
    if "Range" in request.headers:
        headers["Content-Range"] = f"bytes 0-{len(body) - 1}/{len(body)}"
    return AWSResponse(request.url, 200, headers, HTTPResponse(io.BytesIO(body), preload_content=False))


@lru_cache(100)
def _original(bucket: str, key: str) -> bytes:
    return aws.s3().get_object(Bucket=bucket, Key=key)["Body"].read()


def _is_rewriting(stream: BenchStream) -> bool:
    """Whether the table's first partition has a data file that belongs to no batch."""
    folder = "data/" if stream.spec.is_iceberg else "shop=0/"
    return aws.s3().list_objects_v2(Bucket=stream.name, Prefix=f"table/{folder}{STEM}")["KeyCount"] > 0


def _csv(shops: range) -> bytes:
    header = ["shop", *(f"c{column}" for column in range(1, COLUMNS))]
    rows: Any = (
        [shop, *((shop * 7919 + row) * column for column in range(1, COLUMNS))]
        for shop in shops
        for row in range(ROWS_PER_FILE)
    )
    return "".join(",".join(map(str, row)) + "\n" for row in chain([header], rows)).encode()


def _alter(stream: str) -> dict[str, float]:
    sys.argv = ["tidyload", "alter", stream, "--type", "c1 BIGINT", "--drop", "c2", "--yes"]
    aws.s3().meta.events.register("before-send.s3", _answer_for_a_copy)  # type: ignore[arg-type]
    try:
        main()
    except SystemExit as end:
        assert not end.code
    return {"cpu_seconds": time.process_time(), "peak_mib": peak_mib()}


if __name__ == "__main__":
    os.environ |= QUIET
    logger.setLevel("CRITICAL")  # It was made when the handlers' library was imported.
    match sys.argv[1:]:
        case ["command", name]:
            print(json.dumps(_alter(name)))
        case rest:
            scale, table_format, copies = [*rest, *["1", "delta", "1"][len(rest) :]]
            print(json.dumps(measure(float(scale), table_format, int(copies))))

"""Counts the requests that handlers make, and the DynamoDB units that AWS would bill for them."""

import math
import re
import socket
import socketserver
import threading
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any
from unittest.mock import patch
from urllib.parse import urlsplit

from botocore.client import BaseClient

from bench.stream import BenchStream
from tidyload import aws, table

Item = dict[str, dict[str, Any]]
# Assumed, not measured: how long AWS takes to answer. Lambda bills that time too.
LATENCY = {"s3": 0.030, "dynamodb": 0.008, "other": 0.030}
_REQUEST = BaseClient._make_api_call  # type: ignore[attr-defined]
_REQUEST_LINE = re.compile(rb"(?:^|\n)(GET|HEAD|PUT|POST|DELETE) (/\S*) HTTP/1")


@dataclass
class Usage:
    requests: Counter[str] = field(default_factory=Counter)
    write_units: float = 0
    read_units: float = 0
    cpu: dict[str, float] = field(default_factory=dict)
    waiting: dict[str, float] = field(default_factory=dict)
    invocations: int = 0
    transitions: int = 0


class Meter:
    def __init__(self, stream: BenchStream) -> None:
        self._stream, self._usage = stream, Usage()
        self._places: dict[tuple[str, str], tuple[str, str] | None] = {}
        self._sizes: dict[tuple[str, str], int] = {}
        self._lock = threading.Lock()

    @contextmanager
    def counting(self) -> Iterator[Counter[str]]:
        """Only boto3's requests, at no cost in CPU worth the name."""
        requests: Counter[str] = Counter()

        def call(client: BaseClient, operation: str, params: dict[str, Any]) -> Any:
            with self._lock:
                requests[operation] += self._stream.running is not None
            return _REQUEST(client, operation, params)

        with patch.object(BaseClient, "_make_api_call", call):
            yield requests

    @contextmanager
    def measuring(self) -> Iterator[Usage]:
        stream = self._stream
        usage = self._usage = Usage()
        cpu, invocations, transitions = stream.cpu.copy(), stream.invocations.total(), stream.transitions

        def call(client: BaseClient, operation: str, params: dict[str, Any]) -> Any:
            reply: dict[str, Any] = {}
            try:
                reply = _REQUEST(client, operation, params)
                return reply
            finally:
                if stream.running:
                    self._count(client.meta.service_model.service_name, operation, params, reply)

        with patch.object(BaseClient, "_make_api_call", call), self._relay():
            yield usage
        usage.cpu = dict(stream.cpu - cpu)
        usage.invocations = stream.invocations.total() - invocations
        usage.transitions = stream.transitions - transitions

    def _count(self, service: str, operation: str, params: dict[str, Any], reply: dict[str, Any]) -> None:
        pooled = threading.current_thread().name.startswith("ThreadPool")
        with self._lock:
            usage, function = self._usage, self._stream.running or ""
            usage.requests[f"{service}:{operation}"] += 1
            wait = LATENCY.get(service, LATENCY["other"]) / (aws.THREADS if pooled else 1)
            usage.waiting[function] = usage.waiting.get(function, 0) + wait
            if service == "dynamodb":
                usage.write_units += self._write_units(operation, params, reply)
                usage.read_units += _read_units(operation, params, reply)

    def _write_units(self, operation: str, params: dict[str, Any], reply: dict[str, Any]) -> int:
        if operation == "BatchWriteItem":
            (writes,) = params["RequestItems"].values()
            return sum(self._put(each["PutRequest"]["Item"]) for each in writes)
        if operation == "PutItem":
            return self._put(params["Item"]) if reply else 1
        if operation == "UpdateItem":
            return self._put(reply.get("Attributes") or self._read_back(params)) if reply else 1
        if operation == "DeleteItem":
            return self._sizes.pop((params["Key"]["pk"]["S"], params["Key"]["sk"]["S"]), 1)
        return 0

    def _read_back(self, params: dict[str, Any]) -> Item:
        where = {"TableName": params["TableName"], "Key": params["Key"]}
        item: Item = _REQUEST(aws.client("dynamodb"), "GetItem", where)["Item"]
        return item

    def _put(self, item: Item) -> int:
        """A unit for each KB, and one for each entry that leaves or joins the index."""
        key = item["pk"]["S"], item["sk"]["S"]
        old, new = self._places.get(key), (item["queue"]["S"], item["rank"]["N"]) if "queue" in item else None
        self._places[key], self._sizes[key] = new, math.ceil(_size(item) / 1024)
        return self._sizes[key] + (0 if old == new else (old is not None) + (new is not None))

    @contextmanager
    def _relay(self) -> Iterator[None]:
        """deltalake has its own S3 client, so its requests are counted as they pass through a socket."""
        options, count = table.storage_options(), self._count
        target = urlsplit(options["AWS_ENDPOINT_URL"])

        def pump(source: socket.socket, sink: socket.socket) -> None:
            with suppress(OSError):
                while data := source.recv(1 << 16):
                    for method, path in _REQUEST_LINE.findall(data[:2000]):
                        kind = "ListObjectsV2" if b"list-type" in path else f"{method.decode().title()}Object"
                        count("s3", kind, {}, {})
                    sink.sendall(data)
                sink.shutdown(socket.SHUT_WR)

        class Relay(socketserver.BaseRequestHandler):
            def handle(self) -> None:
                with socket.create_connection((target.hostname, target.port or 0)) as upstream:
                    threading.Thread(target=pump, args=[upstream, self.request], daemon=True).start()
                    pump(self.request, upstream)

        server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Relay)
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        relayed = options | {"AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.server_address[1]}"}
        with server, patch.object(table, "storage_options", lambda: relayed):
            yield
            server.shutdown()


def _size(item: Item) -> int:
    return sum(len(name) + len(str(*value.values()).encode()) for name, value in item.items())


def _read_units(operation: str, params: dict[str, Any], reply: dict[str, Any]) -> float:
    """A unit for each 4 KB, and half of that unless the read is consistent. A miss costs as a hit does."""
    if operation == "BatchGetItem":
        (params,) = params["RequestItems"].values()
        units = len(params["Keys"])
    elif operation in ("GetItem", "Query", "Scan"):
        units = max(1, math.ceil(sum(map(_size, reply.get("Items", [reply.get("Item", {})]))) / 4096))
    else:
        return 0
    return units * (1 if params.get("ConsistentRead") else 0.5)

"""Compares what was uploaded with the table, the source and the archive. It never reads tidyload's state."""

import json
from collections import Counter
from dataclasses import dataclass

from tests.support.world import BUCKET

DAY = 86400


class Broken(AssertionError):
    """A promise does not hold."""


def promise(holds, message):
    if not holds:
        raise Broken(message)


@dataclass(frozen=True)
class Content:
    """One version of a file. Its rows are like no other's, and each variant has a column of its own."""

    path: str
    variant: int

    @property
    def readable(self):
        return not self.path.startswith("bad")

    @property
    def rows(self):
        return [{"id": f"{self.path}/{self.variant}/{n}", f"c{self.variant}": f"v{n}"} for n in range(2)]

    @property
    def body(self):
        if not self.readable:
            return b"\x1f\x8b\x08 cut short %d" % self.variant
        if self.path.endswith(".json"):
            return "".join(json.dumps(row) + "\n" for row in self.rows).encode()
        return "".join(
            ",".join(line) + "\n" for line in [self.rows[0], *(r.values() for r in self.rows)]
        ).encode()


class Oracle:
    def __init__(self, world):
        self.world = world
        self.uploaded = set()
        self.expected = {}  # what each path holds, unless tidyload has removed it
        self.loaded = {}  # each content in the table, and when it was first seen there
        self.archive = {}
        self.removed = []
        self.clock = 0

    def upload(self, content):
        self.uploaded.add(content)
        self.expected[content.path] = content

    def read_table(self):
        rows = self.world.query("SELECT * FROM data")
        counts = Counter(row["id"] for row in rows)
        promise(max(counts.values(), default=1) == 1, f"rows are doubled: {counts.most_common(2)}")
        found = {row["id"]: row for row in rows}
        for content in self.uploaded:
            present = [found.pop(row["id"], None) for row in content.rows]
            if not any(present):
                promise(content not in self.loaded, f"{content} has left the table")
                continue
            for row, wanted in zip(present, content.rows, strict=True):
                promise(row and wanted.items() <= row.items(), f"{content} is in the table in part: {row}")
                promise(
                    row["_source_file"] == self.world.source + content.path, f"{content} is misattributed"
                )
            self.loaded.setdefault(content, self.clock)
        promise(not found, f"the table has rows that nobody uploaded: {list(found)}")

    def read_archive(self):
        now = {key: self.world.body(f"archive/{key}") for key in self.world.keys("archive/")}
        promise(self.archive.items() <= now.items(), "an archived object was changed or removed")
        promise(
            set(now.values()) <= {content.body for content in self.loaded}, "unloaded bytes were archived"
        )
        self.archive = now

    def read_source(self, allowed):
        """`allowed` has the cleaning modes that were in force while the removing step ran."""
        present = set(self.world.keys(self.world.prefix))
        for path, content in list(self.expected.items()):
            if path in present:
                continue
            del self.expected[path]
            self.removed.append(content)
            promise(content in self.loaded, f"{content} was removed, and is not in the table")
            deletable = "DELETE" in allowed and self.clock - self.loaded[content] > 7 * DAY
            moved = "MOVE" in allowed and content.body in self.archive.values()
            promise(deletable or moved, f"{content} was removed early, or with no copy, under {allowed}")

    def check_loaded(self, but=()):
        for path, content in self.expected.items():
            if content.readable and path not in but:
                promise(content in self.loaded, f"{content} is in the source, and was never loaded")

    def check_listing(self, listing):
        """What `tidyload files` says agrees with the bucket, and gives a reason for each file not loaded."""
        for row in listing:
            settled = row["ingestion_state"] in ("INGESTED", "SKIPPED_DUPLICATE") or row["error"]
            promise(settled and row["ingestion_state"] not in ("PENDING", "PROCESSING"), f"unsettled: {row}")
            if location := row["move_location"]:
                promise(location.removeprefix(f"s3://{BUCKET}/archive/") in self.archive, f"no copy: {row}")
        ingested = sum(row["rows"] for row in listing if row["ingestion_state"] == "INGESTED")
        promise(
            ingested == sum(len(content.rows) for content in self.loaded),
            "the listed rows are not the table's",
        )
        listed = {row["path"] for row in listing if row["error"]}
        for path, content in self.expected.items():
            promise(not content.readable, f"{content} was never cleaned")
            promise(self.world.source + path in listed, f"{content} is not listed with a reason")
            promise(self.world.body(self.world.prefix + path) == content.body, f"{content} was changed")

"""What one listing leaves for the next. These items are the whole stream's, whatever tables it has."""

import time
from collections.abc import Iterable

from pynamodb.attributes import NumberAttribute

from tidyload import aws
from tidyload.state import bulk
from tidyload.state.items import IntAttribute, Item, PackedItem, bind
from tidyload.state.records import path_key

_SETTLED = "settled"
_UNCHECKED = ("versions", "unchecked")


class SettledRangeItem(PackedItem):
    """Fingerprints of the settled objects from one path below the source up to the next range."""

    settings_time = NumberAttribute()  # when the last deployment or repair had been, at the time of the check


class UncheckedItem(Item):
    noted = IntAttribute(null=True)


class SettledRanges:
    """Only a cache: a range that is deleted costs the next listing one read for each of its files."""

    def __init__(self, dynamodb_table: str) -> None:
        self._table, self._items = dynamodb_table, bind(SettledRangeItem, dynamodb_table)

    def between(self, first: str, end: str | None, settings_time: float) -> dict[str, bytes]:
        """Each range's fingerprints, by its start, which is before `end` unless that is `first` too.

        A range that was checked under earlier settings has none.
        """
        within = SettledRangeItem.sk >= first if end is None else SettledRangeItem.sk.between(first, end)
        items = (item for item in self._items.query(_SETTLED, within) if item.sk == first or item.sk != end)
        return {item.sk: item.packed if item.settings_time >= settings_time else b"" for item in items}

    def put(self, start: str, fingerprints: bytes, settings_time: float) -> None:
        self._items(_SETTLED, start, packed=fingerprints, settings_time=settings_time).save()

    def delete(self, starts: Iterable[str]) -> None:
        bulk.delete(self._table, ((_SETTLED, start) for start in starts))

    def forget(self, paths: Iterable[str]) -> None:
        """Delete the ranges that hold these paths."""

        def holding(path: str) -> str | None:
            before = SettledRangeItem.sk <= path_key(path)
            found = self._items.query(_SETTLED, before, scan_index_forward=False, limit=1)
            return next((item.sk for item in found), None)

        self.delete(filter(None, aws.parallel_map(holding, paths)))


class UncheckedVersions:
    """Whether a batch has taken new keys of a versioned bucket without looking for their earlier versions."""

    def __init__(self, dynamodb_table: str) -> None:
        self._items = bind(UncheckedItem, dynamodb_table)

    def note(self) -> None:
        self._items(_UNCHECKED[0], _UNCHECKED[1], noted=time.time_ns()).save()

    def noted(self) -> int | None:
        item = self._items.find(*_UNCHECKED)
        return item.noted if item else None

    def clear(self, noted: int) -> None:
        """Does nothing if there has been another note since."""
        self._items(*_UNCHECKED).change(UncheckedItem.setting(noted=None), UncheckedItem.noted == noted)

"""Calendars, and digits after the microsecond, in Parquet, Avro and ORC."""

import io
import struct
from datetime import UTC, date, datetime, timedelta

import pyarrow as pa
import pyarrow.orc
import pyorc
import pytest

from tests.reading.loading import load, parquet
from tests.reading.test_binary_formats import avro, orc
from tidyload.errors import FileFault

SPARK = "org.apache.spark."
LEGACY = {f"{SPARK}version": "3.5.1", f"{SPARK}legacyDateTime": ""}
DAY = 86_400_000_000
COUNT, HYBRID, GREGORIAN = -171_296, date(1500, 12, 25), date(1501, 1, 4)
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


def midnight(day):
    return datetime(day.year, day.month, day.day, tzinfo=UTC)


@pytest.mark.parametrize(
    ("metadata", "day"),
    [
        (LEGACY, HYBRID),
        ({f"{SPARK}legacyDateTime": ""}, HYBRID),
        ({f"{SPARK}version": "2.4.8"}, HYBRID),
        ({"writer.date.proleptic": "false"}, HYBRID),
        ({f"{SPARK}version": "3.5.1"}, GREGORIAN),
        ({f"{SPARK}version": "10.0.0"}, GREGORIAN),
        ({}, GREGORIAN),
    ],
)
def test_the_calendar_in_a_files_metadata_is_honoured(metadata, day):
    days, times = pa.array([COUNT], pa.date32()), pa.array([COUNT * DAY], pa.timestamp("us", "UTC"))
    source = pa.table({"d": days, "t": times, "l": pa.ListArray.from_arrays([0, 1], days)}, metadata=metadata)
    dates = {"type": "int", "logicalType": "date"}
    fields = {
        "d": dates,
        "t": {"type": "long", "logicalType": "timestamp-micros"},
        "l": {"type": "array", "items": dates},
    }
    records = [{"d": COUNT, "t": COUNT * DAY, "l": [COUNT]}]
    for content in [parquet(source), avro(fields, records, metadata=dict(metadata))]:
        assert load("a", content).rows == [(day, midnight(day), [day])]


def test_hybrid_dates_keep_their_day_and_month_in_every_century():
    # The counts are those of java.util.GregorianCalendar.
    days = {
        -719_164: date(1, 1, 1),
        -682_947: date(100, 2, 28),
        -682_945: date(100, 3, 1),
        -171_595: date(1500, 3, 1),
        -141_428: date(1582, 10, 4),
        -141_427: date(1582, 10, 15),
        0: date(1970, 1, 1),
        None: None,
    }
    source = pa.table({"d": pa.array(list(days), pa.date32())}, metadata=LEGACY)
    assert load("a", parquet(source))["d"] == list(days.values())


@pytest.mark.parametrize(
    ("metadata", "day"),
    [({f"{SPARK}legacyINT96": ""}, HYBRID), ({f"{SPARK}version": "3.0.1"}, HYBRID), (LEGACY, GREGORIAN)],
)
def test_int96_times_have_a_calendar_key_of_their_own(metadata, day):
    source = pa.table({"t": pa.array([COUNT * DAY], pa.timestamp("us"))}, metadata=metadata)
    assert load("a", parquet(source, use_deprecated_int96_timestamps=True))["t"] == [midnight(day)]


def test_an_old_time_keeps_the_clock_time_of_its_writers_zone():
    def read(zone):
        times = pa.array([COUNT * DAY + DAY // 3, 0], pa.timestamp("us", "UTC"))  # midnight at UTC-8
        return load("a", parquet(pa.table({"t": times}, metadata=LEGACY | {f"{SPARK}timeZone": zone})))["t"]

    assert read("America/Los_Angeles") == [
        midnight(HYBRID) + timedelta(hours=7, minutes=52, seconds=58),
        EPOCH,
    ]
    assert read("GMT-08:00") == [midnight(HYBRID) + timedelta(hours=8), EPOCH]
    with pytest.raises(FileFault, match="unknown time zone"):
        read("Nowhere")


@pytest.mark.parametrize(("calendar", "day"), [(1, HYBRID), (2, GREGORIAN)])
def test_the_calendar_in_an_orc_footer_is_honoured(calendar, day):
    content = orc(
        pa.table({"d": pa.array([COUNT], pa.date32()), "t": pa.array([COUNT * DAY], pa.timestamp("us"))})
    )
    footer_bytes = pyarrow.orc.ORCFile(io.BytesIO(content)).file_footer_length
    end = len(content) - 1 - content[-1]
    assert content[end : end + 2] == bytes([8, footer_bytes])  # the postscript starts with that length
    content = content[:end] + bytes([11 << 3, calendar, 8, footer_bytes + 2]) + content[end + 2 :]
    assert load("a", content).rows == [(day, midnight(day))]


@pytest.mark.parametrize("codec", ["zlib", "snappy", "lz4", "zstd"])
def test_a_compressed_orc_footer_is_read_for_its_calendar(codec):
    source = pa.table({f"a_long_name_{n}": pa.array([COUNT], pa.date32()) for n in range(50)})
    assert load("a", orc(source, compression=codec)).rows == [(GREGORIAN,) * 50]


WRITERS = {
    "parquet": parquet,
    "int96": lambda table: parquet(table, use_deprecated_int96_timestamps=True),
    "orc": orc,
}


@pytest.mark.parametrize("writer", WRITERS)
def test_digits_after_the_microsecond_are_cut_and_rescued(writer):
    times = pa.array([1_000_001_002, 1_000_001_000, None], pa.timestamp("ns"))
    nested = pa.StructArray.from_arrays(
        [pa.array([7] * 3), pa.ListArray.from_arrays([0, 1, 2, 3], times)], ["n", "l"]
    )
    table = load("a", WRITERS[writer](pa.table({"k": [{"a": 1, "b": 2}] * 3, "t": times, "s": nested})))
    cut, exact = EPOCH + timedelta(seconds=1, microseconds=1), "1970-01-01T00:00:01.000001002"
    assert table["t"] == [each["l"][0] for each in table["s"]] == [cut, cut, None]
    assert table.rescued == [{"t": exact, "s": {"n": 7, "l": [exact]}}, None, None]


def test_a_string_column_keeps_the_digits_itself():
    table = load("a", parquet(pa.table({"t": pa.array([1], pa.timestamp("ns"))})), schemaHints="t STRING")
    assert (table["t"], table.rescued) == (["1970-01-01T00:00:00.000000001"], [None])


LAST = datetime(9999, 12, 31, 23, 59, 59, 999_999, UTC)
LAST_DIGITS = {"t": "9999-12-31T23:59:59.999999999"}


def test_the_digits_of_a_late_int96_time_are_rescued():
    source = pa.table({"t": pa.array([LAST], pa.timestamp("us"))})
    content = parquet(source, use_deprecated_int96_timestamps=True, compression="none")
    table = load(
        "a", content.replace(struct.pack("<q", DAY * 1000 - 1000), struct.pack("<q", DAY * 1000 - 1))
    )
    assert (table["t"], table.rescued) == ([LAST], [LAST_DIGITS])


@pytest.mark.usefixtures("any_block_size")
@pytest.mark.parametrize("kind", ["timestamp", "timestamp with local time zone"])
def test_a_late_orc_time_after_many_others_loses_no_row_and_no_digit(kind):
    class Exact:
        from_orc = None
        to_orc = staticmethod(lambda pair, _: pair)

    sink = io.BytesIO()
    with pyorc.Writer(
        sink, f"struct<n:string,t:{kind}>", converters={pyorc.TypeKind.TIMESTAMP: Exact}
    ) as writer:
        writer.writerows([*((str(n), (0, 0)) for n in range(200)), ("200", (253_402_300_799, 999_999_999))])
    table = load("a", sink.getvalue())
    assert table.rows == [*((str(n), EPOCH) for n in range(200)), ("200", LAST)]
    assert table.rescued == [*[None] * 200, {"t": LAST_DIGITS["t"] + "Z" * ("zone" in kind)}]


def test_a_late_orc_time_beside_a_union_is_not_called_damage():
    sink = io.BytesIO()
    with pyorc.Writer(sink, "struct<u:uniontype<int,string>,t:timestamp>") as writer:
        writer.write((1, datetime(9999, 1, 1, tzinfo=UTC)))
    with pytest.raises(FileFault, match="both a union and a time"):
        load("a", sink.getvalue())

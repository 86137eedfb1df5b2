import io
from datetime import date, datetime, time, timedelta

import openpyxl
import pytest

from tests.reading.loading import load
from tidyload.errors import FileFault


def workbook(formats=None, **sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell, number_format in (formats or {}).items():
            sheet[cell].number_format = number_format
    sink = io.BytesIO()
    book.save(sink)
    return sink.getvalue()


def test_every_kind_of_cell_keeps_its_value():
    cells = [
        (7, "7"),
        (1.5, "1.5"),
        ("007", "007"),
        (501, "00501"),
        (20240304, "20240304"),
        (True, "true"),
        (date(2024, 3, 4), "2024-03-04"),
        (datetime.fromisoformat("2024-03-04T00:00"), "2024-03-04T00:00:00"),
        (time(1, 2), "01:02:00"),
        (timedelta(hours=25), "PT90000S"),
        ("#DIV/0!", "#DIV/0!"),
        ("=1+1", "=1+1"),
    ]
    rows = [["k", "v"], *(["k", cell] for cell, _ in cells)]
    assert load("a.xlsx", workbook({"B5": "00000", "B6": "yyyy-mm-dd"}, data=rows))["v"] == [
        text for _, text in cells
    ]


def test_titles_empty_rows_and_empty_columns_are_passed_over():
    rows = [["Sales"], [], [None, "id", "amount", "zip"], [None, 1, 1.234, "12"], [], [None, 2, 3, "13"]]
    table = load("a.xlsx", workbook(data=rows), inferColumnTypes="true", locale="de")
    assert (table.names, table.rows) == (["id", "amount", "zip"], [(1, 1.234, "12"), (2, 3.0, "13")])


def test_a_cell_beyond_the_header_is_rescued():
    table = load("a.xlsx", workbook(data=[["a", "b"], [1, 2], [3, 4, "check"]]))
    assert table.rescued == [None, {"_c2": "check"}]


def test_several_sheets_need_a_choice():
    content = workbook(north=[["n"], [1]], south=[["s"], [2]])
    with pytest.raises(FileFault, match=r"'north', 'south'. Set the option sheet"):
        load("a.xlsx", content)
    with pytest.raises(FileFault, match="no sheet 'west'"):
        load("a.xlsx", content, sheet="west")
    assert load("a.xlsx", content, sheet="South").rows == load("a.xlsx", content, sheet="3").rows == [("2",)]


def test_other_bytes_are_refused():
    with pytest.raises(FileFault, match="Excel"):
        load("a.xlsx", "a,b\n1,2")

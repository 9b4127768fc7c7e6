import io
import json
from datetime import UTC, date, datetime
from decimal import Decimal
from pathlib import Path

import polars as pl
import pyreadstat
import pytest
import xlsxwriter

from app.intake.options import ReadOptions
from app.intake.read import read_file
from app.store.storage import parquet_bytes
from core.errors import InputError

ROWS = [
    ["id", "x", "n", "day", "ok"],
    ["007", 1.234, 3, date(2024, 1, 2), True],
    ["012", "NA", 4, date(2024, 3, 4), False],
    ["100", 1.5e-12, None, date(2024, 5, 6), True],
]
EXPECTED = [tuple(None if cell == "NA" else cell for cell in row) for row in ROWS[1:]]


def read(content, **options):
    return read_file(content, ReadOptions(**options))


def workbook(corner=(0, 0), **sheets):
    buffer = io.BytesIO()
    with xlsxwriter.Workbook(buffer, {"default_date_format": "dd/mm/yy"}) as book:
        for name, rows in sheets.items():
            sheet = book.add_worksheet(name)
            for at, row in enumerate(rows):
                sheet.write_row(corner[0] + at, corner[1], row)
    return buffer.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        workbook(data=ROWS),
        workbook((3, 2), data=[["Trial 7"], [], *ROWS[:2], [], *ROWS[2:]]),
        workbook(about=[["Read me"]], data=ROWS, codes=[["a", "b"], [1, 2]]),
    ],
    ids=["plain", "margins", "sheets"],
)
def test_workbooks(content):
    frame = read(content).frame
    assert (frame.columns, frame.rows()) == (ROWS[0], EXPECTED)
    assert frame.dtypes == [pl.Categorical, pl.Float64, pl.Int64, pl.Date, pl.Boolean]


def test_a_merged_cell_fills_its_rows():
    with xlsxwriter.Workbook(buffer := io.BytesIO()) as book:
        sheet = book.add_worksheet()
        sheet.write_row("B2", ["arm", "y"])
        sheet.merge_range("B3:B4", "drug")
        sheet.write_column("C3", [1, 2, 3])
    assert read(buffer.getvalue()).frame.rows() == [("drug", 1), ("drug", 2), (None, 3)]


def test_a_sheet_and_a_header_row_can_be_named():
    content = workbook((2, 0), codes=[["a", "b"], [1, 2]], data=ROWS)
    with pytest.raises(InputError, match="'sheet'"):
        read(content)
    assert read(content, sheet="data", header_row=3).frame.rows() == read(content, sheet=2).frame.rows() == EXPECTED


@pytest.mark.parametrize("form", ["list", "lines", "object"])
def test_json(form):
    rows = [dict(zip(ROWS[0], row, strict=True)) for row in ROWS[1:]]
    values = {"list": [rows], "lines": rows, "object": [{"name": "a", "rows": rows}]}[form]
    assert read("\n".join(json.dumps(value, default=str) for value in values).encode()).frame.rows() == EXPECTED


def test_json_numbers_stay_exact():
    rows = [{"n": 2**53 + 1, "id": 10**20, "x": 1, "far": 0.5}, {"n": None, "id": 1, "x": 0.5, "far": 10**400}]
    frame = read(json.dumps(rows).encode()).frame
    assert frame.drop("far").rows() == [(2**53 + 1, str(10**20), 1.0), (None, "1", 0.5)]
    assert frame["far"].to_list() == [0.5, float("inf")]


def test_parquet_keeps_its_types_and_its_text():
    order = pl.Enum(["low", "high"])
    frame = pl.DataFrame(
        {
            "land": ["NA", " ZA"],
            "code": ["1", "2"],
            "grade": pl.Series(["high", "low"], dtype=order),
            "price": [Decimal("1.50"), None],
            "x": [float("nan"), 1],
            "at": [datetime(2024, 1, 1, 9, tzinfo=UTC)] * 2,
        },
        strict=False,
    ).with_columns(pl.col("at").dt.convert_time_zone("Asia/Tokyo"))
    table = read(parquet_bytes(frame)).frame
    assert table.row(0) == ("NA", "1", "high", 1.5, None, datetime(2024, 1, 1, 9))
    assert (table["land"][1], table["grade"].dtype) == (" ZA", order)


@pytest.mark.parametrize("write", [pyreadstat.write_sav, pyreadstat.write_dta])
def test_value_labels_become_levels_in_their_order(write, tmp_path):
    frame = pl.DataFrame({"pain": [3, 1, 2, None], "age": [31, 99, 47, 52], "day": [date(2024, 1, 2)] * 4})
    labels = {"pain": {1: "none", 2: "mild", 3: "bad"}, "age": {99: "refused"}}
    write(frame, str(tmp_path / "file"), variable_value_labels=labels)
    table = read((tmp_path / "file").read_bytes())
    assert table.frame["pain"].dtype == pl.Enum(["none", "mild", "bad"])
    assert table.frame["pain"].to_list() == ["bad", "none", "mild", None]
    assert table.frame["day"].to_list() == frame["day"].to_list()
    assert "99 = refused" in table.unusable["age"]
    settled = read((tmp_path / "file").read_bytes(), missing=["99"])
    assert (settled.frame["age"].to_list(), settled.unusable) == ([31, None, 47, 52], {})


def test_sas_transport(tmp_path):
    pyreadstat.write_xport(pl.DataFrame({"x": [1.5, None], "arm": ["a", "b"]}), str(tmp_path / "file"))
    assert read((tmp_path / "file").read_bytes()).frame.rows() == [(1.5, "a"), (None, "b")]


def test_a_file_saved_by_sas():
    """Anderson's irises, from the examples of R's haven 2.5.5 (MIT licence, the haven authors)."""
    frame = read(Path(__file__).with_name("iris.sas7bdat.gz").read_bytes()).frame
    # R: colSums(iris[1:4]). The file keeps six letters of each species.
    assert frame.drop("Species").sum().row(0) == pytest.approx((876.5, 458.6, 563.7, 179.9))
    assert dict(frame["Species"].value_counts().rows()) == {"setosa": 50, "versic": 50, "virgin": 50}

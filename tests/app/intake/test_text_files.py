import gzip
from datetime import date, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from app.intake.options import ReadOptions
from app.intake.read import read_file
from core.errors import InputError

CLEAN = "site,dose,count,day\nZürich,1234.5,3,2024-01-31\nSão Paulo,-0.25,,2024-02-01\nNone,7.0,12000,2023-12-25\n"
TABLE = {
    "site": ["Zürich", "São Paulo", "None"],
    "dose": [1234.5, -0.25, 7.0],
    "count": [3, None, 12000],
    "day": [date(2024, 1, 31), date(2024, 2, 1), date(2023, 12, 25)],
}
GERMAN = "site;dose;count;day\nZürich;1.234,5;3;31.01.2024\nSão Paulo;-0,25;;01.02.2024\nNone;7,0;12.000;25.12.2023\n"
HEADER, *LINES = CLEAN.splitlines()
FORMS = {
    "clean": CLEAN,
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "German": GERMAN,
    "German in Windows-1252": GERMAN.encode("cp1252"),
    "separator hint": "sep=;\n" + GERMAN,
    "byte-order mark": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace(",", "\t").encode("utf-16"),
    "UTF-16 with no mark": CLEAN.encode("utf-16-le"),
    "gzip": gzip.compress(CLEAN.encode()),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r", 2),
    "titles": "Trial 7, final,,,\n,,,\nOperator,Lab 2\n" + CLEAN,
    "comments": "# Exported: 2024-03-01\n# a, b\n" + CLEAN + "# end of data\n",
    "group names": "Where,Values,,\n" + CLEAN,
    "units": CLEAN.replace("day\n", "day\n,mg,-,\n"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n   \n"),
    "empty columns": "".join(f",{line},\n" for line in CLEAN.splitlines()),
    "trailing separator": HEADER + "\n" + "".join(f"{line},\n" for line in LINES),
    "total": CLEAN + "Total,1241.25,12003,\n",
    "footnote": CLEAN + "\nSource: our own survey\n",
    "write.csv": f'"",{HEADER}\n' + "".join(f'"{at}",{line}\n' for at, line in enumerate(LINES, 1)),
    "write.table": 'site dose count day\n"1" "Zürich" 1234.5 3 2024-01-31\n"2" "São Paulo" -0.25 NA 2024-02-01\n'
    '"3" "None" 7 12000 2023-12-25\n',
    "aligned": '  site       dose \t count  day\n Zürich  1234.5  3  2024-01-31\n"São Paulo"  -.25  .  2024-02-01 \n'
    "None  7.  12000  2023-12-25\n",
    "spaces": CLEAN.replace(",", " , ").replace("None", '"None"'),
    "thousands": CLEAN.replace("1234.5", '"1,234.5"').replace("12000", '"12,000"'),
    "minus sign": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
    "decomposed": CLEAN.replace("ü", "u\u0308"),
    "month names": CLEAN.replace("2024-01-31", "31JAN2024").replace("2024-02-01", '"February 1st, 2024"'),
    "month first": CLEAN.replace("2024-01-31", "1/31/24").replace("2024-02-01", "2/1/24"),
    **{mark: CLEAN.replace(",,", f",{mark},") for mark in ("NA", "NaN", ".", "#N/A", " ", "#DIV/0!")},
}


def read(content, **options):
    return read_file(content.encode() if isinstance(content, str) else content, ReadOptions(**options))


def values(content, **options):
    return read(content, **options).frame.to_dict(as_series=False)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_gives_the_clean_table(form):
    table = read(FORMS[form])
    assert table.frame.to_dict(as_series=False) == TABLE
    assert table.frame.dtypes == [pl.Categorical, pl.Float64, pl.Int64, pl.Date]
    assert not table.unusable


@pytest.mark.parametrize(
    ("content", "option", "value", "expected"),
    [
        ("x,y\n01/02/2024,1\n03/04/2024,2\n", "date_order", "dmy", [date(2024, 2, 1), date(2024, 4, 3)]),
        ("x,y\n24-01-31,1\n23-02-15,2\n", "date_order", "ymd", [date(2024, 1, 31), date(2023, 2, 15)]),
        ("x;y\n1.234;1\n12.500;2\n", "decimal", ",", [1234, 12500]),
        ("x\ty\n1,234\t1\n12,500\t2\n", "decimal", ",", [1.234, 12.5]),
        ("1.5,2\n3.5,4\n", "header_row", 0, [1.5, 3.5]),
        ("a,b\nx,y\n1,2\n3,4\n5,6\n", "header_row", 2, [1, 3, 5]),
        ("x,y,z\n1,2,3\n4,5\n6,7,8\n", "fill_short_rows", True, [1, 4, 6]),
        ("x,y\na,2\nb,3\nTotal,9\n", "footer_rows", 1, ["a", "b"]),
        ("x\nNew York\nLos Angeles\nSan Diego\n", "separator", ",", ["New York", "Los Angeles", "San Diego"]),
        ("x\n1,5\n1,25\n", "separator", ";", [1.5, 1.25]),
    ],
)
def test_an_ambiguous_file_is_refused_with_the_option_that_settles_it(content, option, value, expected):
    with pytest.raises(InputError, match=f"'{option}'") as refusal:
        read(content)
    assert refusal.value.field == f"options/{option}"
    assert read(content, **{option: value}).frame.to_series().to_list() == expected


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "empty"),
        ("x,y\n", "no rows"),
        ("x,y\n1,2\n3,4,5\n6,7\n", "Line 3 has 3 cells"),
        ('x,y\n1,"open\n2,b\n3,c\n', "line 2 is not closed"),
        ("x,y\n" + "1,2\n" * 5000 + "3\n4,5\n", "Line 5,002 has 1 cells"),
        (gzip.compress(CLEAN.encode())[:-12], "cut short"),
        ('```json\n{"x": 1}\n{"x": 2}\n```\n', "not valid JSON"),
        (b"%PDF-1.7 a,b", "PDF"),
        (b"PAR1 and no more", "damaged"),
        (b"PK\x03\x04 and no more", "workbook"),
    ],
    ids=range(10),
)
def test_a_broken_file_is_refused(content, message):
    with pytest.raises(InputError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("last", "dtype", "value"),
    [
        ("2.5", pl.Float64, 2.5),
        ("007", pl.Categorical, "007"),
        ("NA", pl.Int64, None),
        ("9" * 20, pl.Categorical, "9" * 20),
    ],
)
def test_the_last_cell_of_a_long_column_counts(last, dtype, value):
    column = read("y,x\n" + "".join(f"a,{at}\n" for at in range(50_000)) + f"a,{last}\n").frame["x"]
    assert (column.dtype, len(column), column[-1]) == (dtype, 50_001, value)


def test_an_accent_far_into_a_file_decides_the_encoding():
    assert read(("x,y\n" + "plain,1\n" * 300_000 + "café,2\n").encode("cp1252")).frame["x"][-1] == "café"


@pytest.mark.parametrize("cell", ["½", "Ã", "\N{MULTIPLICATION SIGN}", "€5 é"])
@pytest.mark.parametrize("encoding", ["utf-8", "cp1252", "utf-16"])
def test_one_odd_character_is_enough(cell, encoding):
    assert values(f"a,b\nx{cell},1\n".encode(encoding))["a"] == [f"x{cell}"]


def test_a_file_that_changes_its_encoding_is_refused():
    content = ("x,y\ncafé,1\n" + "plain,1\n" * 50_000).encode() + "café,2\n".encode("cp1252")
    with pytest.raises(InputError, match="Not all of the file is text in the encoding 'utf-8'"):
        read(content)


def test_a_wide_file_with_quoted_names():
    frame = pl.DataFrame({f"g{at}": [at + 0.25] * 8 for at in range(6000)})
    assert read(frame.write_csv(quote_style="non_numeric")).frame.equals(frame)


@pytest.mark.parametrize("last", ["7 8 9", "7  8 9", " 7 8 9", "7 8 9 ", "7\t8 9"])
def test_spacing_that_changes_far_into_a_file(last):
    assert read("x y z\n" + "1 2 3\n" * 300 + last).frame.row(-1) == (7, 8, 9)


def test_two_spaces_are_no_empty_cell():
    with pytest.raises(InputError, match="Line 302 has 2 cells"):
        read("x y z\n" + "1 2 3\n" * 300 + "7  9\n")


@pytest.mark.parametrize("at", [0, 400])
def test_numbers_with_a_stray_cell_are_unusable_until_settled(at):
    cells = [f"{n / 8}" for n in range(500)]
    cells[at] = "<0.5"
    content = "g,x\n" + "".join(f"a,{cell}\n" for cell in cells)
    assert f"'<0.5' in row {at} " in read(content).unusable["x"]
    assert read(content, missing=["<0.5"]).frame["x"].sum() == (499 * 250 - at) / 8
    assert not read(content, types={"x": "category"}).unusable


def test_labels_stay_categories():
    table = read(
        "a,b,c,d,e\n" + "yes,None,4,10 mg,T\nno,Mild,6,20 mg,F\nyes,mild,8,10 mg,T\n" * 4 + "no,None,rotary,5 mg,F\n"
    )
    assert table.frame.dtypes == [pl.Categorical] * 5
    assert not table.unusable
    assert any("'Mild', 'mild'" in note for note in table.notes)


def test_names_are_made_distinct_and_stay_literal():
    table = read("x,x,,x_2, ^a.*$ ,*\n1,2,3,4,5,6\n")
    assert table.frame.row(0, named=True) == {"x": 1, "x_3": 2, "column_3": 3, "x_2": 4, "^a.*$": 5, "*": 6}
    assert len(table.notes) == 2


def test_row_names_that_say_something_are_kept():
    assert values('"","mpg"\n"Fiat",32.4\n"Volvo",21.4\n') == {"row_name": ["Fiat", "Volvo"], "mpg": [32.4, 21.4]}


def test_years_can_name_columns():
    assert list(values("land,2019,2020\nA,1.5,2.5\nB,3.5,4.5\n")) == ["land", "2019", "2020"]


def test_a_row_of_missing_values_is_a_row():
    assert values("x,y\n1.5,2.5\nNA,NA\n3,4\n") == {"x": [1.5, None, 3], "y": [2.5, None, 4]}


def test_inch_marks_are_text():
    assert values('pipe,n\n5" wide,1\n6" wide,2\n')["pipe"] == ['5" wide', '6" wide']


def test_times():
    cells = ["2024-03-01T12:30:00+05:30", "2024-03-01 07:00Z", "1 Mar 2024 7:00 AM", "3/13/2024 12:05:01.5 am"]
    assert values("t,y\n" + "".join(f"{cell},1\n" for cell in cells))["t"] == [
        *[datetime(2024, 3, 1, 7)] * 3,
        datetime(2024, 3, 13, 0, 5, 1, 500_000),
    ]
    assert values("visit_date,n\n45322,45322\n") == {"visit_date": [date(2024, 1, 31)], "n": [45322]}
    assert "2024-02-30" in read("t,y\n2024-02-28,1\n2024-02-29,1\n2024-02-30,1\n").unusable["t"]


def test_options_for_types_levels_and_missing_values():
    table = read(
        "land,score,zip,grade\nNA,-99,01,low\nZA,2,02,high\n",
        missing=["-99"],
        types={"zip": "integer"},
        levels={"grade": ["low", "high"]},
    )
    assert table.frame.rows() == [("NA", None, 1, "low"), ("ZA", 2, 2, "high")]
    assert table.frame["grade"].dtype == pl.Enum(["low", "high"])
    for options, message in [({"types": {"x": "integer"}}, r"holds '1\.5'"), ({"sheet": 1}, "does not apply")]:
        with pytest.raises(InputError, match=message):
            read("x,y\n1.5,2\n", **options)


@settings(max_examples=60)
@given(
    st.lists(
        st.tuples(
            st.text("ab ,;|\t\n\"'é€日", max_size=8).map(lambda text: f"a{text}b"),
            st.integers(-(10**12), 10**12),
            st.floats(allow_nan=False, allow_infinity=False),
            st.dates(date(1000, 1, 1)),
        ),
        min_size=3,
        max_size=12,
    ),
    st.sampled_from(",;\t"),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_what_polars_writes_is_read_back(rows, separator, encoding):
    rows = [*rows, ("last", 1, 0.5, date(2000, 1, 1))]
    text = pl.DataFrame(rows, ["name", "n", "x", "day"], orient="row").write_csv(separator=separator)
    assert read(text.encode(encoding)).frame.rows() == rows


@settings(max_examples=200)
@given(st.text('ab01 ,;.-/"\t\r\n#\0é', max_size=40))
def test_any_text_is_read_or_refused_in_our_own_words(text):
    try:
        outcome = str(len(read(text).frame))
    except InputError as error:
        outcome = error.message
    assert outcome != "0"
    assert "damaged" not in outcome

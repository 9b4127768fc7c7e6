"""Tables of several shapes, and the ways in which people save them."""

import gzip

import numpy as np
import polars as pl
import pyreadstat


def trial(n_rows):
    random = np.random.default_rng(0)
    columns = {
        "id": np.arange(n_rows),
        **{f"x{at}": random.normal(size=n_rows).round(6) for at in range(5)},
        "count": random.poisson(4, n_rows),
        "event": random.integers(0, 2, n_rows),
        "arm": pl.Series(["control", "low", "high dose"]).gather(random.integers(0, 3, n_rows)),
        "site": pl.Series([f"S{at}" for at in range(200)]).gather(random.integers(0, 200, n_rows)),
        "day": pl.Series(random.integers(15_000, 20_000, n_rows)).cast(pl.Date),
    }
    return pl.DataFrame(columns)


def genes(n_columns):
    values = np.random.default_rng(0).lognormal(size=(100, n_columns)).round(4)
    return pl.DataFrame(values, [f"g{at}" for at in range(n_columns)])


def survey(n_rows):
    """Gaps that begin late, accents, free text with separators in it, and times."""
    random, row = np.random.default_rng(1), pl.int_range(pl.len())
    return trial(n_rows).with_columns(
        pl.when((row < 1000) | (row % 17 > 0)).then(pl.col("x1", "x2", "count", "day")),
        town=pl.Series(["Zürich", "São Paulo", "Malmö"]).gather(random.integers(0, 3, n_rows)),
        remark=pl.format('seen {}; said "fine", left', row),
        seen=pl.Series(random.integers(1.5e9, 1.7e9, n_rows) * 1000).cast(pl.Datetime("ms")),
    )


def _as_r(table, path):
    table.write_csv(path, null_value="NA", quote_style="non_numeric", datetime_format="%Y-%m-%d %H:%M:%S")


def _as_german_excel(table, path):
    spelling = {"date_format": "%d.%m.%Y", "datetime_format": "%d.%m.%Y %H:%M", "line_terminator": "\r\n"}
    text = table.write_csv(separator=";", decimal_comma=True, **spelling)
    path.write_bytes(f"Befragung 2024\r\n{text}".encode("cp1252"))


def _read_german(path):
    options = {"separator": ";", "decimal_comma": True, "skip_lines": 1, "encoding": "cp1252"}
    return pl.read_csv(path, try_parse_dates=True, **options)


def _labelled(write, read):
    return lambda table, path: write(table, str(path)), lambda path: read(str(path), output_format="polars")


def _read_csv(**options):
    return lambda path: pl.read_csv(path, try_parse_dates=True, **options)


# How each is written, and the fastest reader for one who knows its dialect. The last is the share of rows that it gets.
FORMATS = {
    "csv": (pl.DataFrame.write_csv, _read_csv(), 1),
    "csv from R": (_as_r, _read_csv(null_values="NA"), 1),
    "csv from German Excel": (_as_german_excel, _read_german, 1),
    "gzip": (lambda table, path: path.write_bytes(gzip.compress(table.write_csv().encode(), 1)), _read_csv(), 1),
    "spaces": (
        lambda table, path: table.write_csv(path, separator=" ", null_value="NA"),
        _read_csv(separator=" ", null_values="NA"),
        1,
    ),
    "parquet": (pl.DataFrame.write_parquet, pl.read_parquet, 1),
    "json": (pl.DataFrame.write_json, pl.read_json, 0.25),
    "json lines": (pl.DataFrame.write_ndjson, pl.read_ndjson, 0.25),
    "xlsx": (pl.DataFrame.write_excel, pl.read_excel, 0.1),
    "sav": (*_labelled(pyreadstat.write_sav, pyreadstat.read_sav), 0.1),
    "dta": (*_labelled(pyreadstat.write_dta, pyreadstat.read_dta), 0.1),
    "xpt": (*_labelled(pyreadstat.write_xport, pyreadstat.read_xport), 0.1),
}
SHAPES = {
    "small": lambda _: trial(200),
    "large": lambda share: trial(int(200_000 * share)),
    "wide": lambda share: genes(int(5000 * share)),
    "messy": lambda share: survey(int(200_000 * share)),
}

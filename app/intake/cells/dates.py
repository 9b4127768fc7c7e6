"""Dates and times in their usual spellings."""

import polars as pl

from app.intake.options import DateOrder
from app.intake.table import Reading, ambiguous, shown

_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_MONTH_NUMBERS = {"sept": 9} | {name[:end]: at for at, name in enumerate(_MONTHS, 1) for end in (3, None)}
_MONTH = f"(?:{'|'.join(_MONTH_NUMBERS)})"
_CLOCK = (
    r"(?:(?:t|,? +|:)(?<hour>[0-9]{1,2}):(?<minute>[0-9]{2})(?::(?<second>[0-9]{2}(?:[.,][0-9]+)?))? ?(?<half>[ap]m)?"
    r" ?(?:(?<utc>z|utc|gmt)|(?<sign>[-+])(?<zone_hours>[0-9]{2}):?(?<zone_minutes>[0-9]{2})?)?)?$"
)
_YEAR = "[0-9]{4}|[0-9]{2}"
_SPELLED = (
    r"^(?<year>[0-9]{4})[-/.](?<month>[0-9]{1,2})[-/.](?<day>[0-9]{1,2})",
    rf"^(?<year>[0-9]{{4}})[-/ ](?<month>{_MONTH})[-/ ](?<day>[0-9]{{1,2}})",
    rf"^(?<day>[0-9]{{1,2}})(?:st|nd|rd|th|\.)?[-/ ]?(?<month>{_MONTH})\.?,?[-/ ]?(?<year>{_YEAR})",
    rf"^(?<month>{_MONTH})\.?[-/ ](?<day>[0-9]{{1,2}})(?:st|nd|rd|th)?,?[-/ ](?<year>{_YEAR})",
)
_NUMERIC = rf"^(?<first>[0-9]{{1,2}})(?<mark>[-/.])(?<middle>[0-9]{{1,2}})[-/.](?<last>{_YEAR})"
_ORDERS: dict[DateOrder, tuple[str, ...]] = {
    "dmy": ("day", "month", "year"),
    "mdy": ("month", "day", "year"),
    "ymd": ("year", "month", "day"),
}
_ORDER_WORDS = {order: ", ".join(parts) for order, parts in _ORDERS.items()}
ANY_DATE = "(?i)" + "|".join(
    f"(?:{pattern}{_CLOCK})".replace("(?<", f"(?<p{at}") for at, pattern in enumerate([*_SPELLED, _NUMERIC])
)
ISO_DATE = r"^[0-9]{4}-[0-9]{2}-[0-9]{2}(?:[T ][0-9]{2}:|$)"
_SERIAL_OF_1970 = 25_569


def parse_dates(cells: pl.Series, reading: Reading) -> pl.Series:
    """Dates, or datetimes if a cell has a time of day; null for a cell that is neither."""
    moments = cells.str.to_datetime(_plain_layout(cells), time_unit="us", strict=False)
    if moments.has_nulls() or not cells.str.contains(ISO_DATE).all():
        text = cells.str.to_lowercase()
        moments = _in_unknown_order(text, reading)
        for pattern in _SPELLED:
            if not moments.has_nulls():
                break
            moments = moments.zip_with(moments.is_not_null(), _moments(_parts(text, pattern), cells.name, reading))
    has_time = (moments.dt.truncate("1d") != moments).any()
    return (moments if has_time else moments.dt.date()).alias(cells.name)


def from_serials(days: pl.Series) -> pl.Series:
    """Spreadsheets count days from the end of 1899."""
    return (
        ((days.cast(pl.Float64) - _SERIAL_OF_1970) * 86_400e3)
        .round()
        .cast(pl.Int64, strict=False)
        .cast(pl.Datetime("ms"), strict=False)
    )


def _plain_layout(cells: pl.Series) -> str:
    """Most large files hold this form, which polars reads far faster than the patterns do."""
    between = cells[0][10:11]
    return f"%Y-%m-%d{between}%H:%M:%S%.f" if between in ("T", " ") else "%Y-%m-%d"


def _parts(text: pl.Series, pattern: str) -> pl.DataFrame:
    return text.str.extract_groups(pattern + _CLOCK).struct.unnest()


def _in_unknown_order(text: pl.Series, reading: Reading) -> pl.Series:
    parts = _parts(text, _NUMERIC)
    is_short = parts["last"].str.len_bytes() == 2
    # 1.2.10 is a version or a section.
    is_label = is_short & (parts["mark"] == ".") & ((parts["first"] + parts["middle"]).str.len_bytes() < 4)
    parts = parts.with_columns(parts["first"].set(is_label.fill_null(value=False), None))
    given = reading.options.date_order
    orders: list[DateOrder] = [given] if given else ["dmy", "mdy"]
    if not given and (is_short & (parts["mark"] == "-")).any():
        orders.append("ymd")
    readings = {
        order: _moments(
            parts.rename(dict(zip(("first", "middle", "last"), _ORDERS[order], strict=True))), text.name, reading
        )
        for order in orders
    }
    order = min(orders, key=lambda order: readings[order].null_count())
    best = readings[order]
    for other in orders:
        if readings[other].null_count() == best.null_count() and (differs := readings[other].ne_missing(best)).any():
            raise ambiguous(
                f"In the column '{text.name}', dates like {shown(text.filter(differs).head(2))} could be written as "
                f"{_ORDER_WORDS[order]} or as {_ORDER_WORDS[other]}. "
                f"""Set the option 'date_order' to "{order}" or "{other}".""",
                "date_order",
            )
    if best.null_count() < len(best):
        reading.note(f"Dates were read as {_ORDER_WORDS[order]} in", text.name)
    return best


def _moments(parts: pl.DataFrame, name: str, reading: Reading) -> pl.Series:
    def whole(part: str) -> pl.Expr:
        return pl.col(part).cast(pl.Int64, strict=False)

    start = reading.options.century_start
    is_short = pl.col("year").str.len_bytes() <= 2
    year = pl.when(is_short).then(start + (whole("year") - start) % 100).otherwise(whole("year"))
    month = whole("month").fill_null(pl.col("month").replace_strict(_MONTH_NUMBERS, default=None))
    day = pl.format("{}-{}-{}", year, month, whole("day")).str.to_datetime("%Y-%m-%d", time_unit="us", strict=False)
    hour = pl.coalesce(whole("hour") % 12 + 12 * (pl.col("half") == "pm"), whole("hour"), 0)
    minute = whole("minute").fill_null(0)
    second = pl.col("second").str.replace(",", ".").cast(pl.Float64).fill_null(0)
    zone = (whole("zone_hours") * 60 + whole("zone_minutes").fill_null(0)) * (1 - 2 * (pl.col("sign") == "-"))
    clock = pl.duration(
        hours=hour, minutes=minute - zone.fill_null(0), microseconds=(second * 1e6).round().cast(pl.Int64)
    )
    moments = parts.select(pl.when(hour <= 24, minute < 60, second < 61).then(day + clock)).to_series()
    read = parts.filter(moments.is_not_null())
    if read.select(is_short.any()).item():
        reading.note(f"Two-digit years were read as {start} to {start + 99} (option 'century_start') in", name)
    if read["sign"].is_not_null().any():
        reading.note("Times with an offset were converted to UTC in", name)
    return moments

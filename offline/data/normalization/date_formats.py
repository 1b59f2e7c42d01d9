"""The date and time formats that spreadsheets, databases and programming languages write."""

from functools import cache
from zoneinfo import available_timezones

import polars as pl

from offline.data.normalization.values import VALUE, add_cause, set_values

COMPONENTS_PATTERN = r"""(?ix-u)^
    (?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
    (?<date>(?u:.)+?)
    (?:
        (?:[T_:]|,?\ +|\ at\ )
        (?<hour>\d{1,2}):(?<minute>\d\d)(?::(?<second>\d\d(?:[.,]\d+)?))?
        \ ?(?:(?<meridiem>[ap])\.?m\b\.?)?
        \ ?(?<zone>[a-z][a-z/_-]*[a-z]|z)?
        \ ?(?:(?<sign>[+-])(?<offset_hour>\d{1,2}):?(?<offset_minute>\d\d)?
            (?:\ [a-z]{3,5}|\ \([a-z\ ]+\)|\[[a-z/_-]+\])?)?  # The zone's name adds nothing to its offset.
        (?<year>\ \d{4})?
    )?$"""
YEAR_FIRST_FORMATS = ("%Y %m %d", "%Y %B %d")
# Two-digit years come first, because %Y would parse "24" as the year 24.
MONTH_NAME_FORMATS = ("%d %B %y", "%d %B %Y", "%B %d %y", "%B %d %Y")
FORMATS_BY_ORDER = {"day first": ("%d %m %y", "%d %m %Y"), "month first": ("%m %d %y", "%m %d %Y")}
DATE_ORDERS = ("day first", "month first")
# Abbreviations that several large regions share, such as CST, IST and BST, are left out.
OFFSET_HOURS_BY_ABBREVIATION = {
    "Z": 0,
    "UT": 0,
    "UTC": 0,
    "GMT": 0,
    "WET": 0,
    "WEST": 1,
    "CET": 1,
    "CEST": 2,
    "EET": 2,
    "EEST": 3,
    "EST": -5,
    "EDT": -4,
    "CDT": -5,
    "MST": -7,
    "MDT": -6,
    "PST": -8,
    "PDT": -7,
    "HKT": 8,
    "SGT": 8,
    "JST": 9,
    "KST": 9,
    "AEST": 10,
    "AEDT": 11,
}


def parse_date_texts(column: pl.DataFrame) -> pl.DataFrame:
    """Add the components of each value, and its date under each of DATE_ORDERS."""
    components = column.with_columns(VALUE.str.extract_groups(COMPONENTS_PATTERN).struct.unnest())
    components = components.with_columns(date=pl.col("date") + pl.col("year").fill_null(""))
    # A log has few distinct dates, so each is parsed once.
    text = pl.col("date").str.replace_all(r"(\d)(?:st|nd|rd|th)\b", "${1}").str.replace(r"(?i)\bsept\b", "sep")
    text = text.str.replace_all(r"[\s,./\-\u5e74\u6708\u65e5]+", " ").str.strip_chars()
    dates = components.select(pl.col("date").unique()).with_columns(text=text)
    is_year_first = pl.col("text").str.contains(r"^\d{4} ")
    dates = dates.select(
        "date",
        **{
            order: pl.when(is_year_first)
            .then(_parse_date(YEAR_FIRST_FORMATS))
            .otherwise(_parse_date((*MONTH_NAME_FORMATS, *formats)))
            .dt.to_string("%F")
            for order, formats in FORMATS_BY_ORDER.items()
        },
    )
    return components.join(dates, on="date", how="left", maintain_order="left")


def format_iso_times(parsed: pl.DataFrame, order: str) -> pl.DataFrame:
    """Replace each value that `parse_date_texts` has recognized with ISO 8601."""
    hour, meridiem = pl.col("hour").cast(pl.Int32).fill_null(0), pl.col("meridiem").str.to_lowercase()
    hour = pl.when(meridiem == "a", hour == 12).then(0).when(meridiem == "p", hour < 12).then(hour + 12).otherwise(hour)
    parsed = parsed.with_columns(
        local_time=pl.format(
            "{}T{}:{}:{}",
            pl.col(order),
            hour.cast(pl.String).str.zfill(2),
            pl.col("minute").fill_null("00"),
            pl.col("second").fill_null("00").str.replace(",", ".", literal=True),
        )
    )
    zone = pl.col("zone")
    named_offset = pl.lit("Z")
    for name in parsed.filter(pl.col(order).is_not_null())["zone"].drop_nulls().unique():
        if (offset := _get_zone_offset(name)) is not None:
            named_offset = pl.when(zone == name).then(offset).otherwise(named_offset)
    numeric_offset = pl.format(
        "{}{}:{}", "sign", pl.col("offset_hour").str.zfill(2), pl.col("offset_minute").fill_null("00")
    )
    parsed = parsed.with_columns(offset=pl.coalesce(numeric_offset, named_offset))
    is_date = pl.col("local_time").is_not_null()
    is_unknown_zone = zone.is_not_null() & (pl.col("offset") == "Z")
    hint = "write the offset, as in +08:00"
    parsed = add_cause(parsed, is_date & is_unknown_zone, f"has an unknown or ambiguous time zone; {hint}")
    parsed = add_cause(parsed, is_date & pl.col("offset").is_null(), f"is at a change of daylight saving time; {hint}")
    return set_values(parsed, pl.coalesce(pl.col("local_time") + pl.col("offset"), VALUE))


def _get_zone_offset(name: str) -> pl.Expr | None:
    """The offset of the zone `name` at each `local_time`, as text; null where that time occurs twice or never."""
    if (hours := OFFSET_HOURS_BY_ABBREVIATION.get(name.upper())) is not None:
        return pl.lit(f"{hours:+03}:00")
    if "/" not in name or name not in _list_time_zones():
        return None
    local_time = pl.col("local_time").str.to_datetime("%FT%T%.f", strict=False)
    return local_time.dt.replace_time_zone(name, ambiguous="null", non_existent="null").dt.to_string("%:z")


@cache
def _list_time_zones() -> set[str]:
    return available_timezones()


def _parse_date(formats: tuple[str, ...]) -> pl.Expr:
    return pl.coalesce(pl.col("text").str.to_date(date_format, strict=False) for date_format in formats)

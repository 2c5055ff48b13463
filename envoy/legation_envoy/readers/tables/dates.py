"""Dates as a file spells them."""

import datetime
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow.compute as pc

from legation_envoy.readers.tables.dictionary import ISO_DATE, SERIAL_DATE
from legation_envoy.readers.tables.sheets import distinct

_SERIAL_ZERO = datetime.date(1899, 12, 30)  # from which spreadsheets count days
_TIME = r"(,? +|T)\d{1,2}:\d\d(:\d\d([.,]\d+)?)? ?([AaPp][Mm])? ?(Z|UTC|[-+]\d\d(:?\d\d)?)?$"


def without_times(texts: Any) -> Any:
    return pc.replace_substring_regex(texts, _TIME, "")


def read_dates(texts: Any, pattern: str, latest: datetime.date | None) -> Any:
    """datetime64[D], with NaT for a cell that is no such date. The time of day is dropped.

    A year of two digits is the last such year up to `latest`, if that is given.
    """
    day_pattern = re.sub(r"(,? +|T)%[HI]:%M[^%]*(%[SfpzZ][^%]*)*$", "", pattern)
    found, which = distinct(texts if re.search("%[HI]", day_pattern) else without_times(texts))
    dates = [parse_date(text, day_pattern) for text in found]
    if "%y" in pattern and latest:
        is_iso = [parse_date(text, ISO_DATE) is not None for text in found]
        dates = [date if iso or not date else _up_to(date, latest) for date, iso in zip(dates, is_iso, strict=True)]
    return np.array(dates, "datetime64[D]")[which]


def parse_date(text: str, pattern: str) -> datetime.date | None:
    """Reads a date in that format or as 2024-03-01, which is how workbooks, Parquet and databases give theirs."""
    if pattern == SERIAL_DATE and (days := re.fullmatch(r"(\d{3,5})([.,]\d+)?", text)):
        return _SERIAL_ZERO + datetime.timedelta(int(days[1]))
    for form in (pattern, ISO_DATE):
        with suppress(ValueError):
            time = datetime.datetime.strptime(text, form)
            if not text.isdigit() or time.strftime(form) == text:  # or 2024111 could be two days
                return time.date()
    return None


def _up_to(date: datetime.date, latest: datetime.date) -> datetime.date | None:
    """Moves a date by whole centuries, to the last such day up to `latest`."""
    years = latest.year - date.year
    if (date.month, date.day) > (latest.month, latest.day):
        years -= 1
    centuries = years // 100
    try:
        return date.replace(year=date.year + 100 * centuries)
    except ValueError:  # 29 February 1900
        return None

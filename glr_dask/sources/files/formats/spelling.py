"""Values that are spelt as text: what a column of them is, and their conversion without a guess."""

from __future__ import annotations

import warnings
from contextlib import suppress

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pandas.tseries.api import guess_datetime_format

MISSING = ["", "NA", "N/A", "n/a", "#N/A", "NULL", "null", "None", "NaN", "nan", "NaT", r"\N"]
MISSING += ["<NA>", "#NA", "na", "NAN", "-nan", ".", "?"]
"""Among numbers and dates. In a column of text, NA may be Namibia."""

_CODE = r"^[-+]?0[0-9xX][0-9A-Fa-f]*$"
_CODE_IF_CATEGORY = r"^0\d|^\d+[eE]\d+$"
_DECIMALS = r"\d[.,]\d"
_AMOUNT = r"^[-+−(]?\p{Sc}? ?[-−]?\p{Nd}[\p{Nd}.,'’\p{Zs}]*(\)|-|\p{Zs}?[%\p{Sc}]|\p{Zs}\S{1,4})?$"
_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_TIME = r"([T, ]+\d\d?:\d\d.*)?$"
_DAY = r"([0-2]?\d|3[01])"
_NTH = rf"{_DAY}(st|nd|rd|th)?"
_DAY_AND_MONTH = r"^(?P<first>\d\d?)[-/.] ?(?P<second>\d\d?)[-/.] ?\d\d"
_YEAR_FIRST = r"^\d\d[-/.](0?[1-9]|1[0-2])[-/.](0[1-9]|[12]\d|3[01])([T, ]|$)"
_SHORTEST_MONTH = 28
_DATES = (
    rf"\d{{4}}[-/.](\d\d?|{_MONTH})[-/.]\d\d?",  # 2026-01-31
    r"\d\d?[-/.] ?\d\d?[-/.] ?\d{4}",  # 31.1.2026
    rf"\d\d?/\d\d?/\d\d|\d\d\.\d\d\.\d\d|{_DAY}-{_DAY}-\d\d",  # 1/31/26
    rf"([a-z]+,? )?{_NTH}[-./ ]*{_MONTH}[-,./ ]*\d\d(\d\d)?",  # 31 Jan 2026
    rf"([a-z]+,? )?{_MONTH}[-./ ]+{_NTH}[-,/ ]+\d\d(\d\d)?",  # January 31st, 2026
    rf"[a-z]+ {_MONTH} +\d\d? [\d:]+ (UTC )?\d{{4}}",  # Sat Jan 31 06:00:00 2026
)
_DATE = f"(?i)^({'|'.join(_DATES)}){_TIME}"
_BEFORE_YEAR = (
    rf"(?i)^(\d\d?[-/.]\d\d?[-/.]|\d\d?[-./ ]*{_MONTH}[-./ ]*|{_MONTH}[-./ ]+\d\d?[-,/ ]+)"
)
_ISO_TYPES = (pa.date32(), pa.timestamp("us"), pa.timestamp("us", "UTC"))


class Misspelt(ValueError):
    """A value is not of its column's type. The message goes on from "Column x in y"."""


def present(texts: pa.Array) -> pa.Array:
    """With nulls for the words that mean a missing number or date."""
    return pc.if_else(pc.is_in(texts, pa.array(MISSING)), None, texts)


def _matching(texts: pa.Array, pattern: str) -> pa.Array:
    return texts.filter(pc.match_substring_regex(texts, pattern))


def are_dates(values: pa.Array) -> bool:
    return 2 * len(_matching(values, _DATE)) > len(values)


def type_spelt(texts: pa.Array, decimal: str, as_category: bool) -> pa.DataType:
    """What some texts are. Amounts that are spelt oddly count as numbers, so that they are refused.

    Codes stay text if reading them as numbers would lose a zero or a digit, or merge two of them.
    """
    values = present(texts).drop_null().unique()
    if not len(values):
        return pa.null()
    if len(_matching(values, f"{_CODE}|{_CODE_IF_CATEGORY}" if as_category else _CODE)):
        return pa.string()
    with suppress(Misspelt):
        numbers = to_numbers(values, decimal)
        if not pa.types.is_floating(numbers.type):
            return numbers.type
        is_long = len(_matching(values, r"^-?\d+$")) == len(values) > 0
        is_long = is_long and len(_matching(values, r"\d{17}")) > 0
        fractions = _matching(values, r"\d[.,]\d*[1-9]")
        merges = as_category and len(to_numbers(fractions, decimal).unique()) < len(fractions)
        return pa.string() if is_long or merges else numbers.type
    if are_dates(values):
        return date_type(values)
    amounts = _matching(values, _AMOUNT)
    is_varied = len(amounts) > 20 or 2 * len(_matching(amounts, _DECIMALS)) > len(values)
    is_varied = is_varied or len(_matching(amounts, r"^\d+,\d{3}$")) > 0
    is_amount = is_varied and 2 * len(amounts) > len(values)
    return pa.float64() if is_amount and not as_category else pa.string()


def date_type(values: pa.Array) -> pa.DataType:
    if len(_matching(values, r":\d\d.*(Z|UTC|[-+]\d\d:?(\d\d)?)$")):
        return pa.timestamp("us", "UTC")
    return pa.timestamp("us") if len(_matching(values, ":")) else pa.date32()


def to_numbers(texts: pa.Array, decimal: str, whole: bool = False) -> pa.Array:
    """Integers, floats or booleans. In a column of `whole` numbers, 007 is a code and refused."""
    texts = present(texts)
    if whole and len(codes := _matching(texts, _CODE)):
        raise Misspelt(
            f"starts with plain numbers, but has the code {codes[0].as_py()!r}, which is none. "
            "Name it in categorical=[...], and if that is not enough in scan_csv(..., text=[...])."
        )
    plain = texts if decimal == "." else _ungrouped(texts, decimal)
    for kind in (pa.int64(), pa.float64()):
        with suppress(pa.ArrowInvalid):
            return plain.cast(kind)
    with suppress(pa.ArrowInvalid):
        return texts.cast(pa.bool_())
    if decimal == "." and len(_matching(texts, r"\.")):  # Without a point, 1,234 may be either.
        plain = _ungrouped(texts, decimal)
    plain = pc.replace_substring(plain, "−", "-")
    with suppress(pa.ArrowInvalid):
        return plain.cast(pa.float64())
    is_number = pc.match_substring_regex(plain, r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$")
    odd = texts.filter(pc.invert(is_number))[0].as_py()
    if decimal == "." and "," in odd:
        raise Misspelt(
            f"has the value {odd!r}. If that is a decimal comma, pass "
            'scan_csv(..., decimal=","). If it marks thousands, pass '
            'scan_csv(..., thousands=",").'
        )
    raise Misspelt(
        f"holds numbers, but also the text {odd!r}. Correct it or leave it empty. For a column "
        "of codes, name it in categorical=[...], or in scan_csv(..., text=[...])."
    )


def _ungrouped(texts: pa.Array, decimal: str) -> pa.Array:
    """As 1234.5, from 1,234.5 or 1.234,5. Any other use of the mark is left to be refused."""
    mark = r"[.\p{Zs}]" if decimal == "," else r"[,\p{Zs}]"
    is_grouped = pc.match_substring_regex(
        texts, rf"^[-+−]?[1-9]\d?\d?({mark}\d{{3}})+(\{decimal}\d*)?$"
    )
    texts = pc.if_else(is_grouped, pc.replace_substring_regex(texts, mark, ""), texts)
    if decimal == ".":
        return texts
    return pc.replace_substring(pc.replace_substring(texts, ".", "?"), ",", ".")


def decimal_marks(texts: pa.Array) -> set[str]:
    """Those that some numbers prove: 1.5 and 1,000,000 prove the point, and 1.500 nothing."""
    proof = (
        r"^[-+]?(\d+{0}(\d\d?|\d{{4,}})|(0|\d{{4,}}){0}\d+|\d+({1}\d{{3}})+({1}\d{{3}}|{0}\d+))$"
    )
    proofs = {".": proof.format(r"\.", ","), ",": proof.format(",", r"\.")}
    return {mark for mark, pattern in proofs.items() if len(_matching(texts, pattern))}


def grouped_by_points(texts: pa.Array) -> pa.Array:
    return _matching(texts, r"^[-+]?[1-9]\d?\d?\.\d{3}$")


def without_thousands(texts: pa.Array) -> pa.Array:
    """For a file whose commas are known not to be decimal."""
    is_grouped = pc.match_substring_regex(texts, r"^[-+]?[1-9]\d?\d?(,\d{3})+$")
    return pc.if_else(is_grouped, pc.replace_substring(texts, ",", ""), texts)


def day_orders(texts: pa.Array) -> set[bool] | None:
    """Whether some dates such as 31/01/2026 have the day first, or not. None if none is such."""
    parts = pc.extract_regex(texts.unique(), _DAY_AND_MONTH).drop_null()
    if not len(parts):
        return None
    first, second = (pc.max(part.cast(pa.int8())).as_py() for part in parts.flatten())
    return {order for order, largest in ((True, first), (False, second)) if largest > 12}


def may_be_year_first(texts: pa.Array) -> bool:
    """Whether all are such as 26/01/31, and their first numbers too few to be a month's days."""
    dates = _matching(texts.unique(), _DAY_AND_MONTH)
    years = pc.utf8_slice_codeunits(dates, 0, 2).unique()
    return 0 < len(_matching(dates, _YEAR_FIRST)) == len(dates) and len(years) < _SHORTEST_MONTH


def to_dates(texts: pa.Array, day_first: bool) -> pa.Array:
    texts = present(texts)
    for kind in _ISO_TYPES:
        with suppress(pa.ArrowInvalid):
            return texts.cast(kind)
    coded = texts.dictionary_encode()
    values = coded.dictionary
    parsed = pd.Series(pd.NaT, range(len(values)), "datetime64[us, UTC]")
    is_date = pc.match_substring_regex(values, _DATE).to_numpy(zero_copy_only=False)
    is_ordered = pc.match_substring_regex(values, _DAY_AND_MONTH).to_numpy(zero_copy_only=False)
    for group, order in ((is_date & is_ordered, day_first), (is_date & ~is_ordered, False)):
        if group.any():
            parsed[group] = _parsed(_with_century(values.filter(group)).to_pylist(), order)
    if parsed.isna().any():
        raise Misspelt(
            f"holds dates, but also {values[parsed.isna().argmax()].as_py()!r}. Correct it or "
            "leave it empty, or read the column as text with scan_csv(..., text=[...])."
        )
    return (
        pa.array(parsed.dt.tz_localize(None).to_numpy()).cast(date_type(values)).take(coded.indices)
    )


def _with_century(dates: pa.Array) -> pa.Array:
    """Years of two digits are 1969 to 2068, as in C. pandas would go by the day of the run."""
    for years, century in ((r"69|[7-9]\d", "19"), (r"\d\d", "20")):
        short = f"{_BEFORE_YEAR}({years})([T, ]|$)"
        dates = pc.replace_substring_regex(dates, short, rf"\1{century}\2\3")
    return dates


def _parsed(values: list[str], day_first: bool) -> pd.DatetimeIndex:
    """By the first value's format, which is quick, or else value by value."""
    with warnings.catch_warnings(action="ignore"):
        for spelling in (guess_datetime_format(values[0], day_first), "mixed"):
            dates = pd.to_datetime(
                values, "coerce", day_first, utc=True, format=spelling or "mixed"
            )
            if not dates.hasnans:
                break
    return dates.as_unit("us")

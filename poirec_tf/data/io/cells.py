"""Conversion of Arrow columns of any type to text, categories or numbers."""

import re
from typing import TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from poirec_tf.data.arrays import Array
from poirec_tf.data.io.raw_table import format_cell

Column: TypeAlias = pa.Array | pa.ChunkedArray

# How databases, spreadsheets and programs write a missing value. `NA` is excluded: it can be an id, as Namibia's is.
MISSING_MARKERS = ("\\N", "#N/A", "N/A", "NULL", "null", "None", "NaN", "nan", "<NA>", "undefined")
_INTEGRAL_FLOAT = r"^(-?\d+)\.0+$"
_FRACTIONAL_FLOAT = r"-?\d+\.\d*[1-9]\d*"
_NUMBER = r"^[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?$"
# ["Bar", "Pizza"], or PostgreSQL's {Bar,Pizza}.
_SERIALIZED_LIST = r"""\[(["'].*["'])?\]|\{[^:]*\}"""


def as_text(column: Column) -> pa.Array:
    """Return trimmed strings, with "" for null. Integral floats lose ".0", since pandas stores nullable ints so."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        return as_text(column.dictionary).take(column.indices).fill_null("")
    if isinstance(column, pa.ExtensionArray):
        column = column.storage
    if pa.types.is_nested(column.type) or "binary" in str(column.type):
        column = pa.array([format_cell(value) for value in column.to_pylist()], pa.string())
    elif pa.types.is_timestamp(column.type) and column.type.tz:
        column = _format_zoned_timestamps(column)
    elif pa.types.is_floating(column.type):
        column = _format_floats(column)
    return pc.utf8_trim_whitespace(column.cast(pa.large_string()).fill_null(""))


def _format_floats(column: pa.Array) -> pa.Array:
    if column.type == pa.float16():
        column = column.cast(pa.float64())
    is_integral = pc.and_(pc.less(pc.abs(column), 2.0**63), pc.equal(column, pc.floor(column)))
    integers = pc.cast(pc.if_else(is_integral, column, 0), pa.int64(), safe=False).cast(pa.string())
    # Arrow would format a fractional Unix time in milliseconds as 1.7e+12.
    is_large = pc.and_(pc.greater(column, 1e8), pc.less(column, 1e17))
    decimals = pc.if_else(is_large, column, 0).cast(pa.decimal128(24, 6), safe=False).cast(pa.string())
    texts = pc.if_else(is_integral, integers, pc.if_else(is_large, decimals, column.cast(pa.string())))
    return pc.if_else(pc.is_nan(column), "", texts)


def _format_zoned_timestamps(timestamps: pa.Array) -> pa.Array:
    """Append the UTC offsets. This uses pandas, since Arrow reads only the system's zone files and not `tzdata`."""
    utc = pd.DatetimeIndex(timestamps.cast(pa.timestamp(timestamps.type.unit)).to_numpy(zero_copy_only=False))
    local = utc.tz_localize("UTC").tz_convert(timestamps.type.tz).tz_localize(None)
    codes, distinct_offsets = pd.factorize(np.nan_to_num((local - utc) / pd.Timedelta("1min")).astype(int))
    suffixes = pa.array([format_utc_offset(minutes) for minutes in distinct_offsets], pa.string())
    return pc.binary_join_element_wise(pa.array(local).cast(pa.string()), suffixes.take(codes), "")


def format_utc_offset(minutes: int) -> str:
    """Format an offset in minutes east of UTC as ISO 8601 does, such as "-03:30"."""
    sign = "-" if minutes < 0 else "+"
    return f"{sign}{abs(minutes) // 60:02}:{abs(minutes) % 60:02}"


def has_inexact_integers(column: Column) -> bool:
    """Return whether the column holds floats too large to distinguish consecutive integers."""
    if not pa.types.is_floating(column.type):
        return False
    exact_limit = 2**53 if column.type == pa.float64() else 2**24
    return bool((np.abs(as_numbers(column)) >= exact_limit).any())


def as_category(column: Column, is_id: bool = False) -> pd.Categorical:
    """Return categorical text with sorted categories, and "" for missing values.

    Labels are normalized to NFC, and serialized lists are unpacked. Ids keep their spelling, except for a ".0".
    """
    encoded = as_text(column).dictionary_encode()
    texts = pd.Series(encoded.dictionary.to_pandas(), dtype=str)
    texts = texts.mask(texts.isin(MISSING_MARKERS), "")
    if not is_id:
        texts = _normalize_labels(texts)
    elif not texts.str.fullmatch(_FRACTIONAL_FLOAT).any():
        texts = texts.str.replace(_INTEGRAL_FLOAT, r"\1", regex=True)
    codes, categories = pd.factorize(texts, sort=True)
    return pd.Categorical.from_codes(codes[encoded.indices.to_numpy()], categories)


def _normalize_labels(labels: pd.Series) -> pd.Series:
    labels = labels.str.normalize("NFC").str.replace("\N{NO-BREAK SPACE}", " ")
    is_list = labels.str.fullmatch(_SERIALIZED_LIST)
    if is_list.any():
        items = labels[is_list].str[1:-1].str.replace(r"""["']?,\s*["']?""", ", ", regex=True)
        labels[is_list] = items.str.strip("\"'")
    return labels


def repeat_text(text: str, row_count: int) -> pd.Categorical:
    """Return a categorical column that holds `text` in every row."""
    return pd.Categorical.from_codes(np.zeros(row_count, np.int8), pd.Index([text], dtype=str))


def as_id(text: str) -> str:
    """Return one id as `as_category` reads it, or "" if it is missing."""
    text = text.strip()
    return "" if text in MISSING_MARKERS else re.sub(_INTEGRAL_FLOAT, r"\1", text)


def as_numbers(column: Column) -> Array:
    """Return floats, with NaN for other cells. A comma is a decimal separator: coordinates have no thousands."""
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return np.array(column.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
    texts = pc.utf8_normalize(as_text(column), "NFKC")
    for symbol, replacement in ((",", "."), ("\N{MINUS SIGN}", "-"), ("\N{DEGREE SIGN}", "")):
        texts = pc.replace_substring(texts, symbol, replacement)
    is_numeric = pc.match_substring_regex(texts, _NUMBER)
    return np.array(pc.if_else(is_numeric, texts, None).cast(pa.float64()).to_numpy(zero_copy_only=False))

"""Converts values in any of a batch's forms to a type that is not nested."""

from contextlib import suppress
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import types

from tidyload.reading.batch import Form
from tidyload.reading.values import arrays, json_values, text_values, typed_values
from tidyload.reading.values.text_values import Converted, Style


def convert(values: pa.Array, form: Form, target: pa.DataType, style: Style) -> Converted:
    if arrays.all_null(values):
        return Converted(pa.nulls(len(values), target), None)
    if form is Form.TYPED:
        return _from_typed(values, target, style)
    if form is Form.TEXT:
        return _from_text(values, target, style)
    strings = json_values.starting(values, '"') if arrays.may_have_byte(values, b'"') else None
    if strings is None or arrays.all_null(strings):
        return text_values.convert(values, target, replace(style, mark="."))
    texts = json_values.unquote(strings)
    quoted = (_from_text if form is Form.XML else text_values.convert)(texts, target, style)
    misfits, inexact = arrays.either(quoted.misfits, arrays.lost(strings, texts)), quoted.inexact
    if style.declares_text and style.strict and not types.is_string(target):
        # Only earlier values gave the column its type, so this one keeps its own type too.
        inexact = arrays.marked(quoted.values.is_valid())
    if strings.null_count == values.null_count:
        return Converted(quoted.values, misfits, inexact)
    bare = text_values.convert(arrays.only(values, strings.is_null()), target, replace(style, mark="."))
    misfits, inexact = arrays.either(misfits, bare.misfits), arrays.either(inexact, bare.inexact)
    return Converted(pc.coalesce(bare.values, quoted.values), misfits, inexact)


def _from_text(texts: pa.Array, target: pa.DataType, style: Style) -> Converted:
    """In a format that has only text, a blank means null and is no misfit."""
    result = text_values.convert(texts, target, style)
    if result.misfits is None or not (blank := arrays.blank(texts.filter(result.misfits))).true_count:
        return result
    return result._replace(misfits=arrays.marked(arrays.spread(pc.invert(blank), result.misfits)))


def _from_typed(values: pa.Array, target: pa.DataType, style: Style) -> Converted:
    kind = values.type
    if types.is_string(kind):
        return text_values.convert(values, target, style)
    if types.is_timestamp(kind) and types.is_timestamp(target) and style.zone and not kind.tz:
        local = typed_values.microseconds(values).view(pa.timestamp("us"))
        read = text_values.convert(typed_values.as_text(local), target, Style(zone=style.zone))
        return read._replace(misfits=arrays.lost(values, read.values))
    if types.is_timestamp(kind) and types.is_timestamp(target):
        result = typed_values.microseconds(values)
    elif types.is_date(kind) and types.is_date(target):
        result = typed_values.in_calendar(values)
    elif kind == target:
        return Converted(values, None)
    elif (result := _widened(values, target)) is None:
        texts = typed_values.as_text(values)
        if types.is_temporal(kind):  # that text is ISO 8601, whatever the options say of the file's own text
            style = replace(style, date_format=None, timestamp_format=None)
        read = text_values.convert(texts, target, replace(style, mark="."))
        return read._replace(misfits=arrays.either(read.misfits, arrays.lost(values, texts)))
    return Converted(result, arrays.lost(values, result))


def _widened(values: pa.Array, target: pa.DataType) -> pa.Array | None:
    """The casts that Arrow either does exactly or refuses."""
    kind = values.type
    are_exact = all(types.is_integer(each) or types.is_decimal(each) for each in (kind, target))
    if are_exact or (types.is_float32(kind) and types.is_float64(target)):
        with suppress(pa.ArrowInvalid):
            return values.cast(target)
    return None

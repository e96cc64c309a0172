"""Spells as cells the values of formats that have types of their own: JSON, Parquet and xlsx."""

import json
import unicodedata
from decimal import Decimal
from typing import Any

from thalweg.models.core.values.written import STORED_POINT, spell_number


def as_cell(value: Any) -> str:
    if type(value) is str:
        return value if value.isascii() else unicodedata.normalize("NFC", value)
    if value is None or value != value:
        return ""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float | Decimal):
        return spell_number(float(value)).replace(".", STORED_POINT)
    if isinstance(value, list | dict):
        return json.dumps(value, ensure_ascii=False)
    if isinstance(value, bytes):
        return value.decode(errors="backslashreplace")
    return str(value)

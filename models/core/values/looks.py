"""What categories and labels look like, for the warnings of the file reader and of the engine."""

import re
import unicodedata
from collections.abc import Iterable

from thalweg.models.core.values.dates import Calendar, lone_date
from thalweg.models.core.values.written import is_number, parse_number, says_no_type, spell_number

FEW_VALUES = 10  # So many numbers may well be grades or codes.
_OTHERS_ALLOWED = 2
_BASE64 = re.compile(r"(?:[A-Za-z0-9+/]{4}){0,5}(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?")
_CODE = re.compile(r"0[0-9]+")


def look_of(categories: Iterable[str]) -> str | None:
    """What these distinct texts are, if they are not mere names."""
    texts = [text.strip() for text in categories if not says_no_type(text)]
    if len(texts) <= FEW_VALUES:
        return None
    if nearly_all(is_number(text) and not _CODE.fullmatch(text) for text in texts):
        return "numbers"
    if nearly_all(lone_date(text) is not None for text in texts):
        return "dates"
    orders = Calendar(True, "dmy"), Calendar(True, "mdy")
    if nearly_all(any(order.measure(text) is not None for order in orders) for text in texts):
        return "dates whose order is in doubt"
    if all(map(_BASE64.fullmatch, texts)) and any(text.endswith("=") for text in texts):
        return "bytes in base64"
    return None


def spelled_alike(labels: Iterable[str]) -> tuple[str, str] | None:
    """The first two of these distinct labels that differ only in case, spaces or a number's spelling."""
    spellings: dict[str, str] = {}
    for label in labels:
        folded = "".join(unicodedata.normalize("NFKC", label).casefold().split())
        if "." in folded and (number := parse_number(folded, None)) is not None:
            folded = spell_number(number)
        if (first := spellings.setdefault(folded, label)) != label:
            return first, label
    return None


def nearly_all(verdicts: Iterable[object]) -> bool:
    others = 0
    return all((others := others + (not verdict)) <= _OTHERS_ALLOWED for verdict in verdicts)

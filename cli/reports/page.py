"""Fills a page's template. Everything is escaped, so users' text stays text."""

from base64 import b64encode

import jinja2

from thalweg.cli.terminal import decimal, percent, printable, quantity

_LONGEST_NAME = 80


def render_page(template: str, **content: object) -> bytes:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("thalweg.cli"), autoescape=True, undefined=jinja2.StrictUndefined
    )
    environment.filters |= {
        "percent": percent,
        "decimal": decimal,
        "count": "{:,.0f}".format,
        "number": quantity,
        "name": _name,
        "printable": printable,
        "base64": lambda data: b64encode(data).decode(),
    }
    return environment.get_template(template).render(content).encode(errors="replace")


def _name(text: str) -> str:
    """Short, and without the characters that would turn the text around it."""
    return printable(text if len(text) <= _LONGEST_NAME else text[:_LONGEST_NAME] + "…")

"""Readers that turn a file into rows."""

from thalweg.workers.tables.formats.by_content import open_grid
from thalweg.workers.tables.table import Table
from thalweg.workers.tables.terms import BadRow, Row, TableError, TableOptions

__all__ = ["BadRow", "Row", "Table", "TableError", "TableOptions", "open_grid"]

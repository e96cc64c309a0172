import pytest

from thalweg.workers.tables import BadRow, Row, Table, TableOptions


class Reading:
    """Everything that a table gives."""

    def __init__(self, path, **options):
        with Table(path, TableOptions(**options)) as table:
            self.rows = list(table)
        self.types = table.feature_types
        self.target = table.target
        self.warnings = "\n".join(table.warnings)
        self.bad = [row for row in self.rows if isinstance(row, BadRow)]
        self.good = [row for row in self.rows if isinstance(row, Row)]
        self.labels = [row.label for row in self.good]

    def column(self, name):
        return [row.features[name] for row in self.good]


@pytest.fixture(scope="session")
def read(tmp_path_factory):
    """Read a path, or the text or bytes of a file, with options."""
    scratch = tmp_path_factory.mktemp("tables") / "table.csv"

    def read(content, **options):
        if not isinstance(content, str | bytes):
            return Reading(content, **options)
        scratch.write_bytes(content.encode() if isinstance(content, str) else content)
        return Reading(scratch, **options)

    return read

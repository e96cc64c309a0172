"""One table in every format."""

import io
import json

import cramjam
import openpyxl
import pyarrow as pa
import pyarrow.parquet


def zstd(data):
    return bytes(cramjam.zstd.compress(data))


def json_lines(objects):
    return "".join(json.dumps(item) + "\n" for item in objects).encode()


def kcat(payload, ts=0, key=None):
    return {"topic": "t", "partition": 0, "offset": 0, "ts": ts, "key": key, "payload": json.dumps(payload)}


def parquet(columns, **options):
    file = io.BytesIO()
    pyarrow.parquet.write_table(pa.table(columns), file, **options)
    return file.getvalue()


def workbook(**sheets):
    book, file = openpyxl.Workbook(write_only=True), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def _events(names, rows):
    for n, row in enumerate(rows):
        yield {"id": n, "features": dict(zip(names[:-1], row[:-1], strict=True))}
    for n, row in reversed(list(enumerate(rows))):
        yield {"id": str(n), "label": row[-1]}


def _arff(names, rows, sparse=False):
    def spell(value):
        return "?" if value is None else repr(value)

    kinds = ["string" if isinstance(value, str) else "numeric" for value in rows[0]]
    lines = ["@relation r", *map("@attribute {!r} {}".format, names, kinds), "@data"]
    for row in rows:
        pairs = ",".join(f"{place} {spell(value)}" for place, value in enumerate(row) if value != 0)
        lines.append(f"{{{pairs}}}" if sparse else ",".join(map(spell, row)))
    return "\n".join(lines).encode()


# Each takes the names and the rows, whose first has no missing value.
FORMATS = {
    "json lines": lambda names, rows: json_lines(dict(zip(names, row, strict=True)) for row in rows),
    "kcat rows": lambda names, rows: json_lines(kcat(dict(zip(names, row, strict=True))) for row in rows),
    "events": lambda names, rows: json_lines(_events(names, rows)),
    "kcat events": lambda names, rows: json_lines(map(kcat, _events(names, rows))),
    "parquet": lambda names, rows: parquet(dict(zip(names, zip(*rows, strict=True), strict=True))),
    "arff": _arff,
    "sparse arff": lambda names, rows: _arff(names, rows, sparse=True),
    "xlsx": lambda names, rows: workbook(data=[names, *rows]),
}

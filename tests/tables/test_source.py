"""Encodings, gzip, pipes, and files that are not tables."""

import bz2
import gzip
import os
import random
import tracemalloc
import unicodedata
from pathlib import Path

import pytest

from tests.tables.writers import zstd
from thalweg.workers.tables import Table, TableError, TableOptions

TEXT = "città,n,y\nZürich,1,a\nKöln €,2,b\n"


def long_text(rows):
    generator = random.Random(0)
    return "a,b,y\n" + "".join(f"{generator.random()},{n % 7},k\n" for n in range(rows))


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
)
@pytest.mark.parametrize("pack", [bytes, gzip.compress], ids=["plain", "gzip"])
def test_encodings_are_detected(read, encoding, pack):
    table = read(pack(TEXT.encode(encoding)))
    assert table.column("città") == ["Zürich", "Köln €"]
    assert ("Windows-1252" in table.warnings) == (encoding == "cp1252")


def test_windows_1252_may_first_show_late(read):
    table = read(("x,n,y\n" + "Bern,1,a\n" * 5000 + "Köln,2,b\n").encode("cp1252"))
    assert table.column("x")[-1] == "Köln"
    assert "Line 5002 is not UTF-8" in table.warnings


def test_a_file_joined_from_utf8_and_windows_1252(read):
    content = TEXT.encode() + "„Fuß“,3,a\n".encode("cp1252") + "Genève,4,b\n".encode()
    assert read(content).column("città") == ["Zürich", "Köln €", "„Fuß“", "Genève"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "utf-16-le", "utf-16-be", "utf-32"])
@pytest.mark.parametrize("shift", range(4))
def test_detection_may_stop_in_the_middle_of_a_character(read, encoding, shift):
    name = "€" + "x" * shift
    assert set(read((f"{name},y\n" + "😀😀,a\n" * 9000).encode(encoding)).column(name)) == {"😀😀"}


def test_accents_stored_apart_are_joined(read):
    assert read(unicodedata.normalize("NFD", TEXT)).column("città")[0] == "Zürich"


def test_a_given_encoding_is_obeyed(read):
    content = "x,n,y\nМосква,1,a\n".encode("cp1251")
    assert read(content, encoding="cp1251").column("x") == ["Москва"]
    with pytest.raises(TableError, match=r"line 2 is not utf-8.*--encoding"):
        read(content, encoding="utf-8")
    with pytest.raises(TableError, match="--encoding 'klingon' is unknown"):
        read(content, encoding="klingon")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "empty"),
        (b"\xef\xbb\xbf\n,,\n", "empty"),
        (b'{\n "a": 1\n}', "jq -c"),
        (b'[\n {"a": 1}\n]', "one JSON array"),
        (gzip.compress(b"% note\n\n@RELATION r\n"), "ARFF"),
        (b"PAR1\x15\x04", "Parquet"),
        (b"PK\x03\x04\x14\x00", "workbook is damaged"),
        (b"\x28\xb5\x2f\xfd\x00", "zstd"),
        (bz2.compress(b"a,y\n"), "bzip2"),
        (b"<!DOCTYPE html>\n", "HTML"),
        (random.Random(0).randbytes(2000), "binary"),
        (bytes(2000), "binary"),
        (b"a,y\n" + b"1" * (1 << 22), "line 2 passes"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_a_table_is_refused(read, content, message):
    with pytest.raises(TableError, match=rf"table\.csv: .*{message}"):
        read(content)


def test_a_folder_and_a_missing_file_are_refused(read, tmp_path):
    with pytest.raises(TableError, match="is a folder"):
        read(tmp_path)
    with pytest.raises(TableError, match=r"absent\.csv: there is no such file"):
        read(tmp_path / "absent.csv")


def test_damaged_gzip_is_an_error_wherever_it_shows(read):
    packed = gzip.compress(long_text(5000).encode())
    with pytest.raises(TableError, match="cut short near its start"):
        read(packed[:100])
    with pytest.raises(TableError, match=r"table\.csv: the gzip data is cut short after line \d{4}"):
        read(packed[:-1000])
    with pytest.raises(TableError, match="damaged after line"):
        read(packed[:-8] + bytes(8))


def test_zstd_may_have_several_frames_and_must_be_whole(read):
    text = long_text(9000).encode()
    packed = zstd(text[:777]) + zstd(text[777:])
    assert read(packed).rows == read(text).rows
    with pytest.raises(TableError, match="the zstd data is cut short"):
        read(packed[:-1000])


@pytest.mark.parametrize("pack", [bytes, gzip.compress, zstd], ids=["plain", "gzip", "zstd"])
def test_a_pipe(read, pack):
    reading_end, writing_end = os.pipe()
    os.write(writing_end, pack(TEXT.encode()))
    os.close(writing_end)
    try:
        assert read(Path(f"/dev/fd/{reading_end}")).labels == ["a", "b"]
    finally:
        os.close(reading_end)


def test_progress_rises_to_one_and_a_loop_can_be_resumed(tmp_path):
    path = tmp_path / "long.csv.gz"
    path.write_bytes(gzip.compress(long_text(25_000).encode()))
    with Table(path) as table:
        assert next(iter(table)).number == 0
        fractions = [table.fraction_read for row in table if row.number % 5_000 == 1]
    assert len(fractions) == 5
    assert 0 < fractions[0] < fractions[2] < fractions[4] < table.fraction_read == 1


def test_memory_does_not_grow_with_the_file(tmp_path, monkeypatch):
    monkeypatch.setattr("thalweg.workers.tables.values.cells._MEMO_SIZE", 500)

    def peak(rows):
        path = tmp_path / "long.csv"
        path.write_text(long_text(rows))
        tracemalloc.start()
        try:
            with Table(path, TableOptions(categorical=("a",))) as table:
                assert sum(1 for _ in table) == rows
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    assert peak(10_000) < 1.3 * peak(2_000)

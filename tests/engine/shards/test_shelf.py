"""Snapshots and idle detectors past the first megabytes lie in a temporary file."""

import os
import random
import shutil
import tempfile

from thalweg.workers.kafka.learner import shelf as shelf_module
from thalweg.workers.kafka.learner.shelf import Shelf


def test_values_come_back_whole_and_their_room_is_used_again():
    generator, shelf, kept = random.Random(0), Shelf(bytes_in_memory=100_000), {}
    for _ in range(400):
        data = generator.randbytes(generator.choice([0, 100, 16_384, 16_385, 70_000]))
        kept[generator.randrange(10)] = data, shelf.keep(data)
        assert all((bytes(value), len(value)) == (data, len(data)) for data, value in kept.values())
    assert 0 < os.fstat(shelf._file.fileno()).st_size < 1_000_000
    assert os.fstat(shelf._file.fileno()).st_nlink == 0


def test_small_states_need_no_file():
    shelf = Shelf(bytes_in_memory=100_000)
    for _ in range(20):
        assert bytes(shelf.keep(b"x" * 60_000)) == b"x" * 60_000
    assert shelf._file is None


def test_without_a_temporary_folder_they_stay_in_memory_and_the_log_says_so(tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    shelf = Shelf(bytes_in_memory=0)
    assert [bytes(shelf.keep(letter * 20_000)) for letter in (b"a", b"b")] == [b"a" * 20_000, b"b" * 20_000]
    assert caplog.text.count("snapshots stay in memory") == 1


def test_the_file_leaves_room_in_its_folder_and_goes_on_using_the_pages_that_it_has(monkeypatch, caplog):
    shelf = Shelf(bytes_in_memory=0)
    shelf.keep(b"a" * 32_768)
    monkeypatch.setattr(shelf_module, "_BYTES_LEFT_FREE", shutil.disk_usage(tempfile.gettempdir()).total)
    first = shelf.keep(b"b" * 32_768)
    assert not caplog.text
    assert [bytes(shelf.keep(b"c" * 32_768)), bytes(first)] == [b"c" * 32_768, b"b" * 32_768]
    assert os.fstat(shelf._file.fileno()).st_size == 32_768
    assert "MB free" in caplog.text

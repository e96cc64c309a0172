"""Snapshots and idle detectors past the first megabytes lie in a temporary file."""

import os
import random
import tempfile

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

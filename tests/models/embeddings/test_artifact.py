import hashlib
import json

import numpy as np
import pytest
import safetensors.numpy

from tests.models.embeddings.support import FEATURES, METHODS, mixed_rows, small_artifact
from thalweg.models import StateError
from thalweg.models.embeddings.artifact import MAX_BYTES, Artifact


def answers(artifact, rows):
    return artifact.probabilities(rows) if artifact.kind == "student" else artifact.transform(rows)


def resealed(artifact, tensors=None, **fields):
    """The artifact with changes and a checksum that matches them."""
    data = artifact.to_bytes()
    header = json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])
    description = json.loads(header["__metadata__"]["thalweg"]) | {"checksum": "0" * 64} | fields
    arrays = {k: v for k, v in (safetensors.numpy.load(data) | (tensors or {})).items() if v is not None}
    data = safetensors.numpy.save(arrays, {"thalweg": json.dumps(description)})
    return data.replace(b"0" * 64, hashlib.sha256(data).hexdigest().encode(), 1)


@pytest.mark.parametrize("method", METHODS)
def test_a_loaded_artifact_is_the_same(method):
    artifact, rows = small_artifact(method), mixed_rows(50, 1)
    loaded = Artifact(artifact.to_bytes())
    assert (loaded.method, loaded.features, loaded.classes) == (method, FEATURES, ["no", "yes"])
    assert (loaded.keeps_raw, loaded.scores) == (True, {"accuracy": 0.5})
    assert loaded.name == small_artifact(method).name
    assert np.array_equal(answers(loaded, rows), answers(artifact, rows))


@pytest.mark.parametrize("method", METHODS)
def test_a_row_gives_the_same_bits_in_any_batch(method):
    artifact, rows = small_artifact(method), mixed_rows(500, 1)
    whole = answers(artifact, rows)
    for size in (1, 2, 5, 7, 193):
        parts = [answers(artifact, rows[top : top + size]) for top in range(0, len(rows), size)]
        assert np.concatenate(parts).tobytes() == whole.tobytes()
    assert answers(artifact, np.asfortranarray(rows)).tobytes() == whole.tobytes()
    assert answers(artifact, rows[:0]).shape == (0, artifact.width)


@pytest.mark.parametrize("method", METHODS)
def test_wild_cells_give_finite_answers(method):
    artifact = small_artifact(method)
    wild = [np.nan, np.inf, -np.inf, 1e308, -1e99, 5e-324, 0, 1243]
    found = answers(artifact, np.array(np.meshgrid(wild, wild, wild)).reshape(3, -1).T)
    assert np.isfinite(found).all()
    assert np.array_equal(*answers(artifact, np.array([[np.inf, 1e308, 1], [np.nan, np.nan, 1]])))
    if method == "student":
        assert found.sum(1) == pytest.approx(1)


def test_the_largest_weights_that_load_do_not_overflow():
    student = small_artifact("student")
    huge = {f"{i}.weights": np.sign(student.layers[i].weights) * 1e100 for i in (2, 4)}
    assert np.isfinite(Artifact(resealed(student, huge)).probabilities(mixed_rows(50))).all()


def test_every_cut_and_every_changed_byte_is_refused():
    data = small_artifact("student").to_bytes()
    for position in range(len(data)):
        altered = data[:position] + bytes([data[position] ^ 1]) + data[position + 1 :]
        for damaged in (data[:position], altered):
            with pytest.raises(StateError, match="artifact"):
                Artifact(damaged)


@pytest.mark.parametrize(
    ("method", "changes", "cause"),
    [
        ("raw", {"format": 2}, "has format 2"),
        ("raw", {"layers": ["inputs", "eval"]}, "unknown or out of place"),
        ("raw", {"layers": ["inputs"] + ["relu"] * 99}, "length <= 16"),
        ("raw", {"features": [["a"], [None], []]}, "not among the 1 features"),
        ("raw", {"features": [["a", "a", "c"], [None] * 3, []]}, "features repeat"),
        ("raw", {"tensors": {"extra": np.ones(1)}}, "no layer uses"),
        ("student", {"classes": ["only"]}, "2 outputs for 1 classes"),
        ("student", {"tensors": {"4.weights": np.ones((8, 2))}}, "does not fit 9 inputs"),
        ("student", {"tensors": {"4.offsets": np.array([0, np.nan])}}, "not all finite"),
        ("student", {"tensors": {"4.offsets": np.zeros(2, np.int64)}}, "lacks its offsets"),
        ("student", {"tensors": {"4.offsets": None}}, "lacks its offsets"),
        ("student", {"tensors": {"1.lift": np.array(0.0)}}, "not above 0"),
        ("student", {"tensors": {"4.weights": np.ones((9, 20_000))}}, "does not fit"),
        ("nystroem", {"tensors": {"1.gammas": -np.ones(1)}}, "γ above 0"),
        ("arc-cosine", {"tensors": {"1.depth": np.array(1e9)}}, "depth from 1 to 8"),
    ],
)
def test_an_inconsistent_artifact_is_refused_by_name(method, changes, cause):
    Artifact(resealed(small_artifact(method)))
    with pytest.raises(StateError, match=cause):
        Artifact(resealed(small_artifact(method), **changes))


def test_other_files_are_refused():
    with pytest.raises(StateError, match="the limit is"):
        Artifact(bytes(MAX_BYTES + 1))
    with pytest.raises(StateError, match="not an artifact"):
        Artifact(safetensors.numpy.save({"weights": np.ones(3)}))


def test_rows_of_another_width_are_refused():
    with pytest.raises(ValueError, match="3 columns"):
        small_artifact("raw").transform(np.zeros((1, 2)))

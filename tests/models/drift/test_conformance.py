"""What every detector of input drift guarantees, whatever its encoder and method."""

import subprocess
import sys

import numpy as np
import pytest

from tests.models.drift.streams import noise
from tests.support.data import ROOT
from thalweg.models.core.state import StateError, pack_state, unpack_state
from thalweg.models.drift.detector import InputDetector
from thalweg.models.drift.settings import DetectorSettings

pytestmark = pytest.mark.filterwarnings("error")

NOMINAL = [False] * 5 + [True, False]


@pytest.fixture(params=["pca", "kpca", "autoencoder"])
def encoder(request):
    return request.param


@pytest.fixture(params=["improved", "published"])
def settings(request, encoder):
    return DetectorSettings(encoder=encoder, method=request.param, window=400)


def awkward_stream():
    """Three changes, with gaps, a huge value, a nominal column and a column that starts late."""
    random = np.random.default_rng(0)
    rows = random.normal(0.3, 0.03, (3000, 7))
    rows[700:1700, :3] = random.uniform(0, 1, (1000, 3))
    rows[2300:, 1:5] = random.integers(0, 2, (700, 4))
    rows[:, 5] = random.integers(0, 2, len(rows))
    rows[random.random(rows.shape) < 0.02] = np.nan
    rows[[2700, 1300], 1] = 1e308, -np.inf
    rows[1500:1510] = np.nan
    rows[:1000, 6] = np.nan
    return rows


def feed(settings, rows, cuts, reload=False):
    detector, alarms = InputDetector(settings), []
    for batch in np.split(rows, cuts):
        width = 7 if detector.rows_seen + len(batch) > 1000 else 6
        detector.reshape(NOMINAL[:width])
        alarms += detector.update(batch[:, :width])
        if reload:
            detector = InputDetector.from_bytes(detector.to_bytes())
    return alarms, detector.to_bytes()


@pytest.mark.parametrize("size", [1, 7, 333])
def test_batching_changes_nothing(settings, size):
    rows = awkward_stream()
    whole = feed(settings, rows, [])
    assert len(whole[0]) >= 2
    assert feed(settings, rows, range(size, len(rows), size)) == whole


def test_resuming_equals_never_stopping(settings):
    rows = awkward_stream()
    cuts = sorted([0, 50, 103, 760, *np.random.default_rng(1).integers(0, len(rows), 40)])
    assert feed(settings, rows, cuts, reload=True) == feed(settings, rows, [])


def test_saved_state_stays_bounded(settings):
    detector, sizes = InputDetector(settings), []
    detector.reshape([False] * 4)
    for batch in np.split(0.5 + 0.05 * noise(12_000, 4), 6):
        detector.update(batch)
        sizes.append(len(detector.to_bytes()))
    assert max(sizes) < 1.05 * sizes[0]


def test_damaged_state_is_refused(settings):
    _, data = feed(settings, awkward_stream()[:600], [])
    for damaged in (b"", data[:-1], data[: len(data) // 2], data[:900] + bytes([data[900] ^ 1]) + data[901:]):
        with pytest.raises(StateError, match="input detector"):
            InputDetector.from_bytes(damaged)


def test_state_whose_parts_do_not_fit_is_refused(settings):
    _, data = feed(settings, awkward_stream()[:600], [])
    metadata, saved = unpack_state(data, "input detector", 1, dict)
    arrays = {name: saved.take(name, array.dtype, array.shape) for name, array in saved._arrays.items()}
    assert InputDetector.from_bytes(pack_state("input detector", 1, metadata, arrays)).to_bytes() == data
    with pytest.raises(StateError, match="format 2"):
        InputDetector.from_bytes(pack_state("input detector", 2, metadata, arrays))
    variants = [(metadata, arrays | {name: array[..., :-1]}) for name, array in arrays.items()]
    variants += [(metadata, arrays | {"column": arrays["column"] + shift}) for shift in (-1, 5)]
    variants += [
        (metadata | change, arrays)
        for change in ({"rows_seen": -1}, {"regime_start": 601}, {"settings": {"window": 0}})
    ]
    for variant in variants:
        with pytest.raises(StateError):
            InputDetector.from_bytes(pack_state("input detector", 1, *variant))


@pytest.mark.parametrize("width", [1, 2, 5])
def test_extreme_values_give_finite_alarms(settings, width):
    random = np.random.default_rng(width)
    extremes = [0.0, 5e-324, 1e-300, 1.0, 1e308, -1.7e308, np.finfo(float).max, np.inf, np.nan]
    spans = [random.choice(random.choice(extremes, 2), (random.integers(30, 400), width)) for _ in range(25)]
    detector = InputDetector(settings)
    detector.reshape([False] * width)
    alarms = detector.update(np.concatenate(spans))
    assert alarms
    for alarm in alarms:
        assert 0 <= alarm.detected_at - alarm.change_point < detector.look_back
        numbers = [number for change in alarm.columns for number in change[1:] if number is not None]
        assert np.isfinite([alarm.severity, *numbers]).all()


def test_constant_rows_never_alarm(settings):
    assert feed(settings, np.tile([0.1, 0.7, 0.0, 1 / 3, 1.0, 2.0, 0.3], (1000, 1)), [])[0] == []


def test_rows_of_the_wrong_width_and_lost_columns_are_refused():
    detector = InputDetector(DetectorSettings())
    detector.reshape([False, True])
    with pytest.raises(ValueError, match="expected rows of 2 columns"):
        detector.update(np.zeros((1, 3)))
    with pytest.raises(ValueError, match="only be appended"):
        detector.reshape([False])


def test_compile_kernels_leaves_nothing_to_compile():
    script = """
import sys
from tests.models.drift import test_conformance as suite
from thalweg.models.drift import detector, errors
kernels = [
    value for name, module in sys.modules.items() if name.startswith("thalweg.models.drift.")
    for value in vars(module).values() if hasattr(value, "signatures")
]
detector.compile_kernels()
before = [len(kernel.signatures) for kernel in kernels]
for encoder in ("pca", "kpca", "autoencoder"):
    for method in ("improved", "published"):
        settings = detector.DetectorSettings(encoder=encoder, method=method)
        suite.feed(settings, suite.awkward_stream(), [1, 500, 1501], reload=True)
errors.ErrorDetector().update((suite.np.arange(4000) > 2000)[::2])
assert sum(before) > 10 and before == [len(kernel.signatures) for kernel in kernels]
"""
    subprocess.run([sys.executable, "-W", "error", "-c", script], check=True, cwd=ROOT)

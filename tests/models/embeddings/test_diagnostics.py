import numpy as np
import pytest

from tests.models.embeddings.support import unit
from thalweg.models.embeddings.diagnostics import Spectrum, h_infinity
from thalweg.models.embeddings.readout import signed_targets

ROWS = unit(np.random.default_rng(0).normal(size=(60, 8)))
Y = np.sign(ROWS[:, :1] + ROWS[:, 1:2] ** 2)


def test_h_infinity_at_known_angles():
    rows = np.array([[1, 0], [0.5, 0.75**0.5], [0, 1], [-1, 0]])
    assert h_infinity(rows)[0] == pytest.approx([1 / 2, 1 / 6, 0, 0])


def test_the_spectrum_agrees_with_the_definitions():
    spectrum, H = Spectrum.of(ROWS, Y), h_infinity(ROWS)
    assert (np.diff(spectrum.eigenvalues) <= 0).all()
    assert spectrum.projections.sum() == pytest.approx(1)
    assert spectrum.complexity == pytest.approx(np.sqrt(2 * Y.T @ np.linalg.solve(H, Y) / 60).item())
    residual = np.linalg.matrix_power(np.eye(60) - spectrum.safe_step * H, 25) @ Y
    assert spectrum.predicted_error(25, spectrum.safe_step) == pytest.approx(np.mean(residual**2))


def test_repeated_rows_and_several_classes_have_a_finite_complexity():
    targets = signed_targets(np.arange(120) % 7, 7)
    assert 1 < Spectrum.of(np.repeat(ROWS, 2, axis=0), targets).complexity < np.inf

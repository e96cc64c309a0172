"""Fourier features whose frequencies are trained so that an online learner on them makes few mistakes.

The other embeddings are fitted to separate the classes once and for all. On a drifting stream what pays
is that a label says much about the next rows like it. So this runs the delta rule along stretches of the
stream, and descends on its test-then-train loss. The rule's errors e solve the triangular system
e_t + η Σ_{s<t} k(x_t, x_s) e_s = y_t, which makes a whole stretch one differentiable call.
"""

import numpy as np
import torch
from torch import Tensor

from thalweg.models.embeddings.layers import Affine, Cosine, Layer
from thalweg.models.embeddings.products import Classes, Floats
from thalweg.models.transfer.network import as_array, as_tensor, descend

_STEPS = 150
_STRETCHES = 8
_STRETCH_ROWS = 128
_WEIGHT_STEP = 0.01
_SCALE_STEP = 0.03
_FIRST_RATE, _FIRST_SHARPNESS = 0.2, 4.0


def fit_online(
    rows: Floats, labels: Classes, dimension: int, random: np.random.Generator, device: str
) -> list[Layer]:
    """`rows` are scaled, and in the order of the stream."""
    inputs, classes = as_tensor(rows, device), torch.tensor(labels, dtype=torch.int64, device=device)
    width, length, n_classes = rows.shape[1], min(_STRETCH_ROWS, len(rows)), int(labels.max()) + 1
    frequencies, phases, log_gains, log_rate, log_sharpness = (
        as_tensor(np.asarray(start), device).requires_grad_()
        for start in (
            random.normal(0, width**-0.5, (width, dimension)),
            random.uniform(0, 2 * np.pi, dimension),
            np.zeros(width),
            np.log(_FIRST_RATE),
            np.log(_FIRST_SHARPNESS),
        )
    )
    adam = torch.optim.Adam([frequencies, phases], _WEIGHT_STEP, fused=True)
    adam.add_param_group({"params": [log_gains, log_rate, log_sharpness], "lr": _SCALE_STEP})
    for _ in range(_STEPS):
        picked = random.integers(len(rows) - length + 1, size=(_STRETCHES, 1)) + np.arange(length)
        features = torch.cos(inputs[picked] * log_gains.exp() @ frequencies + phases)
        targets = torch.nn.functional.one_hot(classes[picked], n_classes) - 1 / n_classes
        logits = _test_then_train(features, targets, log_rate.exp()) * log_sharpness.exp()
        # The first quarter of a stretch only warms the learner up.
        scored = slice(length // 4, None)
        loss = torch.nn.functional.cross_entropy(logits[:, scored].mT, classes[picked[:, scored]])
        descend(adam, loss)
    return [Affine(as_array(log_gains.exp()[:, None] * frequencies), as_array(phases)), Cosine()]


def _test_then_train(features: Tensor, targets: Tensor, rate: Tensor) -> Tensor:
    """Standardise and step as the trees' softmax layer does."""
    centred = features - features.mean((0, 1))
    scores = centred * (centred.square().mean((0, 1)) + 1e-6).rsqrt()
    steps = (features.shape[2] * (1 + scores.square().sum(2))).rsqrt()
    influence = scores @ scores.mT * (rate * steps[:, None])
    errors: Tensor = torch.linalg.solve_triangular(influence, targets, upper=False, unitriangular=True)
    return targets - errors

"""The detectors' formulas in plain NumPy, computed directly from the rows."""

import numpy as np


def standardise(training, values):
    ordered = np.sort(training[np.isfinite(training)])
    winsorised = np.clip(ordered, ordered[2], ordered[-3])
    if ordered[2] == ordered[-3]:
        z = 4 * np.sign(values - ordered[2])
    else:
        z = (values - winsorised.mean()) / winsorised.std()
    size = np.where(abs(z) <= 4, abs(z), np.minimum(4 + np.log1p(np.maximum(abs(z) - 4, 0)), 12))
    return np.where(np.isfinite(values), np.sign(z) * size, np.nan)


def evidence(before, after, least=1e-3):
    """Of a change in mean between two series without gaps, the first a whole number of blocks long."""
    n1, n2, gap = len(before), len(after), after.mean() - before.mean()
    v1, v2 = before.var() + least, after.var() + least
    blocks = before.reshape(-1, 8).mean(axis=1)
    white = min(np.mean(np.diff(before) ** 2) / 2, before.var()) + least
    between = blocks.var(ddof=1)
    covariance = max(between - np.mean(np.diff(blocks) ** 2) / 2, 0)
    slow = max(between - white / 8, covariance)

    def looks(rows, r):
        return 1 + (rows / 8 - 1) * (1 - r) / (1 + r)

    def student(ratio, freedom):
        return freedom / 2 * np.log1p(ratio / freedom)

    r = covariance / (slow + white / 8 / np.sqrt(len(blocks)))
    growth = max(1, v2 / v1)
    pooled = np.average([1, growth], weights=[n1, n2])
    from_white = white * (pooled / n1 + growth / n2)
    from_slow = slow * (pooled / looks(n1, r) + growth / looks(n2, r))
    bound = max(np.mean((before - before.mean()) ** 3) / v1 * np.sign(gap), 0)
    noise = from_white + from_slow + white * (36 / n1) ** 2
    noise += bound * abs(gap) / 3 * (white / n2 + slow / looks(n2, r)) / v1
    freedom = (from_white + from_slow) ** 2 / (from_white**2 / n1 + 2 * from_slow**2 / looks(n1, r))
    shift = student(gap**2 / noise, min(freedom, 2 * looks(n1, covariance / (between + least / 8))))

    reach = (np.mean(np.diff(blocks[:-1]) ** 2) + least) * (1.5 + n2 / 24) + v2
    return max(shift, student(min(abs(gap), abs(after.mean() - blocks[-2])) ** 2 / reach, n1 / 16))


def published_score(before, after, ddof):
    """Along the first axis."""
    n1, n2, gap = len(before), len(after), abs(before.mean(axis=0) - after.mean(axis=0))
    sides = (before, gap * n2 / (n1 + n2)), (after, gap * n1 / (n1 + n2))
    return sum(
        2 * np.exp(-len(side) * part**2 / (2 * (side.var(axis=0, ddof=ddof) + part * 0.1 / 3 + 2e-10)))
        for side, part in sides
    )


def published_alarms(X):
    """Yield detection, change point, subspace and severity of the paper's method with PCA."""
    start, trained = 0, 100
    while trained < len(X):
        mean = X[start:trained].mean(axis=0)
        directions = np.linalg.svd(X[start:trained] - mean)[2][: X.shape[1] // 2]
        errors = ((X[trained:] - mean) @ (np.eye(X.shape[1]) - directions.T @ directions)) ** 2
        losses = errors.mean(axis=1)
        for t in range(60, len(losses) + 1):
            splits = [k for k in t - 30 - np.arange(20) * max(1, (t - 60) // 20) if k >= 30]
            scores = [published_score(losses[:k], losses[k:t], 1) for k in splits]
            if min(scores) < 0.05:
                break
        else:
            return
        k = splits[np.argmin(scores)]
        subspace = np.flatnonzero(published_score(errors[:k], errors[k:t], 0) < 2.5)
        series = errors[:t, subspace].mean(axis=1)
        severity = abs(series[k:].mean() - series[:k].mean()) / series[:k].std()
        yield trained + t - 1, trained + k, subspace.tolist(), severity
        start, trained = trained + k, trained + max(t, k + 100)


def train_autoencoder(X, weights, rate, squash):
    """Fifty steps of Adam on gradients by central differences. Returns the trained network."""
    shapes, flat = [w.shape for w in weights], np.concatenate([w.ravel() for w in weights])
    cuts = np.cumsum([w.size for w in weights])[:-1]

    def network(flat, rows):
        w1, b1, w2, b2 = (
            part.reshape(shape) for part, shape in zip(np.split(flat, cuts), shapes, strict=True)
        )
        output = np.maximum(rows @ w1.T + b1, 0) @ w2 + b2
        return 1 / (1 + np.exp(-output)) if squash else output

    def loss(flat):
        return np.mean((network(flat, X) - X) ** 2)

    first = second = 0
    for step in range(1, 51):
        gradient = np.array([(loss(flat + h) - loss(flat - h)) / 2e-7 for h in 1e-7 * np.eye(len(flat))])
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        flat = flat - rate * first / (1 - 0.9**step) / (np.sqrt(second / (1 - 0.999**step)) + 1e-8)
    return lambda rows: network(flat, rows)

"""What the pipelines that learn from labels share: models by key, scores and drift detectors."""

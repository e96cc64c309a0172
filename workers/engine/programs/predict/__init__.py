"""The pipeline that predicts with trees, with trained artifacts in front of them or in their place."""

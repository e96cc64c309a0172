"""Fitting an artifact: one job, from labelled rows to the chosen model."""

"""Drift detectors. Import the public classes from `thalweg.models`."""

"""Incremental decision trees. Import the public classes from `thalweg.models`."""

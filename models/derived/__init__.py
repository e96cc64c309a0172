"""Sliding windows in time over one entity's events, as kernels on a packed array."""

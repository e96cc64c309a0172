"""Sliding windows in time over each entity's events, as kernels on one pool of typed cells."""

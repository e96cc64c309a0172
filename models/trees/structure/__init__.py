"""A tree's arrays, and the kernels that keep its nodes and their statistics."""

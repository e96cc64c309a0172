"""The kernels that predict with a tree, grow it and revise it."""

"""What every model is built from: compilation, saved state, and the numbering of features and classes."""

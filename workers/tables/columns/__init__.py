"""Each column's role and type."""

"""What waits for late feedback: the join of rows with labels, and the stores behind it."""

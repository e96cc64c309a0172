"""The agent that puts a pipeline's inputs in order, and appends them to its journal."""

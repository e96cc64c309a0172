"""Creates a pipeline's topics, and finds where a cluster and a configuration do not fit."""

"""The model that the keys of a shard share, and how each key's own model corrects it."""

"""Takes columns and classes out of a blend's arrays, and keeps the rest of what it has learned."""

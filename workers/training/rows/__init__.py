"""The labelled rows that a job trains on, and where they come from."""

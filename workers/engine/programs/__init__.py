"""One program for each kind of pipeline."""

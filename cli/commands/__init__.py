"""The commands and their flags. Each imports what it runs, so that `--help` stays quick."""

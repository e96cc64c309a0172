"""Readers that turn a file into rows."""

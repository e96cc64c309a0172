"""Turns a table into what an engine takes."""

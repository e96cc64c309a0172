"""Runs a table or a recording through the engine, with no broker."""

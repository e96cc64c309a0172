"""Replays a pipeline that asks for its labels."""

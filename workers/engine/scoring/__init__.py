"""Scores of the answers as they were served, and the test that compares two models by them."""

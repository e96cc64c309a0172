"""Scores of the probabilities as they were served, and the test that compares two models by them."""

"""Readers of the short lists that a user writes: prices and simulated arms."""

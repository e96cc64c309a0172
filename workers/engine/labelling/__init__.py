"""Asks for the labels that are worth most, under a rate or a budget."""

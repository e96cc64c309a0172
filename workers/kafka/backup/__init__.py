"""Backs pipelines up to one file while their workers run, and brings them back on any cluster."""

"""Finds, reads and merges the weights in a model's files."""

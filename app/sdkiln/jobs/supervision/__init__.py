"""Measures a running process tree, and judges what the measurements mean."""

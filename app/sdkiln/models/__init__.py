"""Recognises models from their headers, and finds their weights."""

"""Finds the cause of a failure, and collects what support needs."""

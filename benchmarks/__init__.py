"""Measurements of speed and memory. `python -m benchmarks` runs the comparisons; docs/performance.md has the method."""

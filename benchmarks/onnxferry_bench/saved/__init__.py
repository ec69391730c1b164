"""Benchmark results that last: their file, their tables, and the check against a baseline."""

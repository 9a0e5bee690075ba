"""Benchmarks. Each measures a peer in the same run: `python -m benchmarks.NAME --help`."""

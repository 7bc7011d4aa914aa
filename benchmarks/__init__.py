"""Timings of objsmith beside its peers. Run `python -m benchmarks`."""

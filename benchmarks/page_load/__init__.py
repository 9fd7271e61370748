"""The parts of `benchmarks/page.py`."""

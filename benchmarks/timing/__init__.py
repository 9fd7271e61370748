"""The speed benchmark. `benchmarks/speed.py` starts it."""

"""The parts of `benchmarks/soak.py` that need the installed environment."""

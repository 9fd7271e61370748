"""The cases of `benchmarks/differential.py`, and what plays and judges them."""

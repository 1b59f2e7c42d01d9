"""Synthetic data with planted structure, for the demo, tests and benchmarks. It is no evidence of ranking quality."""

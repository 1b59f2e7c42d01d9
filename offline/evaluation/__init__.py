"""Offline evaluation: Tripcast's recommendations against baselines and ablations, on a held-out later period."""

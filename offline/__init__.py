"""Files, training and evaluation."""

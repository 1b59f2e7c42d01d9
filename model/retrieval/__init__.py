"""Stage 1: the candidates that pass the filters."""

"""Stage 3: scores the candidates."""

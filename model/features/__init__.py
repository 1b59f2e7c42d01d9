"""Stage 2: computes the candidates' feature columns."""

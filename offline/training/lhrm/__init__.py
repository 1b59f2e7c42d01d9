"""Trains LHRM's network."""

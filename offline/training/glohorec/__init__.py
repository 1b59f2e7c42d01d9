"""Trains GloHoRec from reviews."""

"""The GloHoRec paper's experiments."""

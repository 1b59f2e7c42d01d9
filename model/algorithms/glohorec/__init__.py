"""GloHoRec's inference."""

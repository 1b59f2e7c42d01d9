"""Inference for the LHRM and GloHoRec models."""

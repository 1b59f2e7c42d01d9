"""Copies the topics into a data directory of daily Parquet parts, for the nightly retrain."""

"""The nightly loop: train on the archive, check the new model against the live one, publish."""

"""The command line, settings and demo."""

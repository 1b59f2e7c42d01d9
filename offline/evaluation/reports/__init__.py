"""An evaluation's HTML report and terminal output."""

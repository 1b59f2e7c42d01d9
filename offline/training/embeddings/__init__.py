"""Token vectors and user clusters."""

"""Local directories and object stores: locations, atomic writes and locks."""

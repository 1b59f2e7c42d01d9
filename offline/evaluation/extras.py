"""Checks for the optional dependencies in the `compare` extra."""

from importlib.util import find_spec

from model.errors import UserError


def require_modules(*modules: str, alternative: str = "") -> None:
    """Raise UserError if one of `modules` is not installed. `alternative` is a second remedy for the message."""
    missing = [module for module in modules if find_spec(module) is None]
    if missing:
        remedy = "install Tripcast with its `compare` extra" + (f", or {alternative}" if alternative else "")
        raise UserError(f"this needs {' and '.join(missing)}: {remedy}")

"""The only exception that commands print as one line instead of a traceback."""


class UserError(Exception):
    """An error that the operator can correct. The message names the cause."""

"""The error that the command line reports without a traceback, beside UserError."""


class TaskLostError(Exception):
    """The process of a task was killed. The checkpoints of finished tasks are still valid."""

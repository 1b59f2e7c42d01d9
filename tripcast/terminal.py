"""Terminal output of progress and tables. Results go to standard output, and progress to standard error."""

import logging
import sys
import time
from collections.abc import Callable, Sequence

from tripcast.json_logs import are_json_logs_enabled

log = logging.getLogger("tripcast.progress")


def make_progress_printer(quiet: bool = False) -> Callable[[str], None]:
    """Return a function that prints a step with the time elapsed since this call."""
    started_at = time.monotonic()

    def print_step(step: str) -> None:
        if quiet:
            return
        elapsed_s = time.monotonic() - started_at
        if are_json_logs_enabled():
            log.info("%s", step, extra={"elapsed_s": round(elapsed_s, 1)})
        else:
            print(f"[{elapsed_s:6.1f}s] {step}", file=sys.stderr, flush=True)

    return print_step


def print_table(rows: Sequence[Sequence[str]]) -> None:
    """The first row is the header. No cell is truncated or parsed as markup."""
    from rich.console import Console
    from rich.table import Table

    table = Table(*rows[0], box=None, pad_edge=False)
    for row in rows[1:]:
        table.add_row(*row)
    Console(width=1000, markup=False, emoji=False, highlight=False).print(table)

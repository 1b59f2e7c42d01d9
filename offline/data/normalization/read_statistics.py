"""Counts of accepted and rejected rows, per file and in total."""

import sys
from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass, field

from model.errors import UserError
from model.storage.locations import Location

MAX_EXAMPLES, MAX_EXAMPLES_PER_CAUSE = 10, 3
# Reading fails early once this many rows are rejected and none is accepted.
MAX_LEADING_REJECTED_ROWS = 100_000


@dataclass
class FileStatistics:
    path: Location
    accepted_count: int = 0
    rejected_count: int = 0
    skipped_count: int = 0
    """Rows that a source's condition or `actions` leaves out."""
    source_name: str | None = None
    position_name: str = "line"
    """What a line number counts: "row" in a format that has no lines."""
    examples: list[tuple[int, str]] = field(default_factory=list)
    """The earliest rejections as (line number, cause), limited per cause so a frequent one does not hide others."""
    printed_warnings: set[str] = field(default_factory=set)
    """Shared by the files of a data directory, whose thousands of parts may have the same problem."""

    def warn_once(self, problem: str) -> None:
        if problem not in self.printed_warnings:
            self.printed_warnings.add(problem)
            print_warning(f"{self.path} {problem}")

    def reject_rows(self, rejections: Collection[tuple[int, str]]) -> None:
        """Count `rejections`, each a line number and a cause, and keep examples of them."""
        self.rejected_count += len(rejections)
        count_by_cause: Counter[str] = Counter()
        examples: list[tuple[int, str]] = []
        for line_number, cause in sorted([*self.examples, *rejections]):
            count_by_cause[cause] += 1
            if count_by_cause[cause] <= MAX_EXAMPLES_PER_CAUSE and len(examples) < MAX_EXAMPLES:
                examples.append((line_number, cause))
        self.examples = examples
        if self.rejected_count >= MAX_LEADING_REJECTED_ROWS and not self.accepted_count:
            raise self._build_majority_error()

    def copy_for_scan(self) -> FileStatistics:
        """Statistics for a second pass over the file, whose rejections are neither counted nor fatal."""
        return FileStatistics(self.path, accepted_count=1)

    def format_location(self, line_number: int) -> str:
        source = f", source {self.source_name}" if self.source_name else ""
        return f"{self.path} {self.position_name} {line_number}{source}"

    def report_rejections(self) -> None:
        """Print the rejected rows, or raise UserError if they are the majority of the file."""
        if self.rejected_count > self.accepted_count:
            raise self._build_majority_error()
        if self.rejected_count:
            print_warning(
                f"{self.path}: refused {self.rejected_count:,} of {self.accepted_count + self.rejected_count:,} rows"
            )
            for line_number, cause in self.examples:
                print(f"  {self.format_location(line_number)}: {cause}", file=sys.stderr)

    def report_totals(self) -> None:
        """Call this at the end of the file."""
        self.report_rejections()
        if not self.accepted_count and not self.skipped_count:
            print_warning(f"{self.path} has no rows")

    def _build_majority_error(self) -> UserError:
        line_number, cause = self.examples[0]
        return UserError(
            f"{self.format_location(line_number)}: {cause} (most of the file is refused: "
            f"{self.rejected_count:,} of {self.accepted_count + self.rejected_count:,} rows)"
        )


@dataclass
class ReadStatistics:
    """Totals over several files. Reading a file again replaces its counts."""

    files: dict[Location | tuple[Location, str], FileStatistics] = field(default_factory=dict)
    printed_warnings: set[str] = field(default_factory=set)

    def start_file(self, path: Location, source_name: str | None = None) -> FileStatistics:
        statistics = FileStatistics(path, source_name=source_name, printed_warnings=self.printed_warnings)
        self.files[(path, source_name) if source_name else path] = statistics
        return statistics

    def report_skipped_rows(self, source_names: Collection[str]) -> None:
        for name in sorted(source_names):
            files = [file for file in self.files.values() if file.source_name == name]
            if skipped_count := sum(file.skipped_count for file in files):
                accepted_count = sum(file.accepted_count for file in files)
                print(f"source {name}: {accepted_count:,} records read, {skipped_count:,} skipped", file=sys.stderr)

    @property
    def accepted_count(self) -> int:
        return sum(file.accepted_count for file in self.files.values())

    @property
    def rejected_count(self) -> int:
        return sum(file.rejected_count for file in self.files.values())


def print_warning(message: str) -> None:
    print(f"warning: {message}", file=sys.stderr)

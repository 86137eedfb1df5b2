"""What an operator does to a stream. It all runs in the command, with that person's credentials."""

from collections.abc import Callable

Report = Callable[[str], None]
"""Is told how far long work has come."""


def silent(_: str) -> None:
    """The report of a caller that shows no progress."""

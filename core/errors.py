"""Failures that a user can act on, and help in wording them."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from difflib import get_close_matches

from core.arrays import Indices

_ITEMS_SHOWN = 8


class FitError(Exception):
    """A message that names the cause and the way out. `field` is a path in the model's spec."""

    code = "fit_failed"

    def __init__(self, message: str, *, field: str | None = None, code: str | None = None) -> None:
        super().__init__(message)
        self.message, self.field = message, field
        self.code = code or self.code


class InputError(FitError):
    """The model or the data cannot be used as given."""

    code = "invalid_input"


class NotConvergedError(FitError):
    code = "not_converged"


class NotFiniteError(NotConvergedError):
    """The arithmetic broke down. A search may catch it and try another start."""

    def __init__(self, what: str) -> None:
        super().__init__(f"The fit did not converge: {what}. Rescale extreme values.")


@contextmanager
def blaming(field: str) -> Iterator[None]:
    """Attribute the errors raised inside to `field`, unless they name one already."""
    try:
        yield
    except FitError as error:
        error.field = error.field or field
        raise


def listed(items: Sequence[object]) -> str:
    """`a, b, c`, cut short when long."""
    shown = ", ".join(str(item) for item in items[:_ITEMS_SHOWN])
    hidden = len(items) - _ITEMS_SHOWN
    return f"{shown} and {hidden:,} more" if hidden > 0 else shown


def quoted(names: Iterable[object]) -> str:
    return listed([f"'{name}'" for name in names])


def rows_named(rows: Indices) -> str:
    return f"{'row' if len(rows) == 1 else 'rows'} {listed(rows.tolist())} (counted from 0)"


def suggestion(name: str, known: Iterable[str]) -> str:
    """A sentence that offers the nearest of `known`, or else lists them."""
    by_folded = {candidate.casefold(): candidate for candidate in known}
    if near := get_close_matches(name.casefold()[:100], by_folded, n=1):
        return f"Did you mean '{by_folded[near[0]]}'?"
    return f"Choose from {quoted(by_folded.values())}." if by_folded else "There are none."

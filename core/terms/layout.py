"""Which terms the factorisation eliminates, and so which back end a model gets."""

from collections.abc import Sequence

import numpy as np

from core.linalg.pinned import PinnedBlock
from core.linalg.strips import Strip
from core.terms.parametric import Parametric
from core.terms.term import MOST_DENSE_COEFFICIENTS, Term

_LARGEST_LEFT_DENSE = 100
_LARGEST_CHEAP_CORNER = 300
_NESTED_PARTNERS = 1.5


def is_pinned(term: Term) -> bool:
    """The design itself eliminates such a smooth, which comes between the dense terms and the eliminated ones."""
    return isinstance(term.transform, PinnedBlock)


def eliminated_terms(learned: Sequence[tuple[Term, list[Strip]]]) -> list[int]:
    """The largest block-diagonal term, if LAPACK should have the rest; else every large sparse one."""
    large = [at for at, (term, _) in enumerate(learned) if term.is_sparse and term.shape[1] > _LARGEST_LEFT_DENSE]
    large = [at for at in large if not is_pinned(learned[at][0])]
    large.sort(key=lambda at: -learned[at][0].shape[1])
    if len(large) < 2 or learned[large[0]][0].block_size is None:
        return large
    rest = sum(learned[at][0].shape[1] for at in large[1:])
    # Crossed factors fill in, and then a dense factorisation is several times quicker than a sparse one.
    partners = max(_partners(learned[large[0]][1][0], learned[at][1][0]) for at in large[1:])
    is_crossed = partners > (_NESTED_PARTNERS if rest <= MOST_DENSE_COEFFICIENTS else 2 * _NESTED_PARTNERS)
    return large[:1] if is_crossed or rest <= _LARGEST_CHEAP_CORNER else large


def largest_factor(terms: Sequence[Term]) -> tuple[int, int] | None:
    """The block and the place in it of a fixed term that is worth eliminating: one whose rows have one column each."""
    sizes = _factor_sizes(terms)
    return max(sizes, key=sizes.__getitem__, default=None)


def is_outnumbered(terms: Sequence[Term], eliminated: Sequence[int]) -> bool:
    """Whether a fixed factor has more coefficients than these terms, so that eliminating it leaves less."""
    size, largest = sum(terms[at].shape[1] for at in eliminated), max(_factor_sizes(terms).values(), default=0)
    return size < largest and sum(term.shape[1] for term in terms) <= MOST_DENSE_COEFFICIENTS


def _factor_sizes(terms: Sequence[Term]) -> dict[tuple[int, int], int]:
    return {
        (owner, at): each.size
        for owner, block in enumerate(terms)
        for at, each in enumerate(block.terms if isinstance(block, Parametric) else ())
        if each.size > _LARGEST_CHEAP_CORNER and each.strip_size == each.size + 1
    }


def _partners(first: Strip, second: Strip) -> float:
    """How many levels of the second term a level of the first meets, on average, judged from some levels."""
    some = np.flatnonzero(first.start <= max(np.partition(first.start, at := min(5000, len(first.start) - 1))[at], 0))
    pairs = first.start[some].astype(np.int64) * 2**32 + second.start[some]
    return len(np.unique(pairs)) / len(np.unique(first.start[some]))

"""That a term is absent, as constraints on the coefficients."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import splu

from core.analyses.linear.fixed_part import FixedBlock, fixed_width
from core.arrays import Indices, Mask
from core.errors import InputError
from core.numerics.threads import chunks
from core.terms.fixed import FixedTerm, Variable

_Monomial = frozenset[tuple[str, int]]
_COLUMNS_AT_ONCE = 128


class Hypothesis(NamedTuple):
    """`tested` is zero, in the model in which `assumed` is zero. Both are rows over the leading coefficients."""

    parameter: str
    term: FixedTerm
    tested: sparse.csr_array
    assumed: sparse.csr_array
    is_determined: Callable[[], bool]
    """Whether separation leaves both with a value."""


def hypotheses(blocks: Sequence[FixedBlock], *, marginal: bool) -> Iterator[Hypothesis]:
    """Type II if `marginal`, and else type III. A term is tested jointly over `blocks`, which have the same terms."""
    width, terms = fixed_width(blocks[0].fit), blocks[0].term.terms
    coded = [] if marginal else [_to_sum_coding(block) for block in blocks]
    for at, term in enumerate(terms):
        if term.variables:
            if marginal:
                parts = [_after_all_but_relatives(block, at) for block in blocks]
            else:
                parts = [(rows[blocks[0].term.columns_of[at]], rows[:0]) for rows in coded]
            pairs = list(zip(blocks, parts, strict=True))
            tested, assumed = (_stacked([block.placed(part[side], width) for block, part in pairs]) for side in (0, 1))
            parameter = blocks[0].parameter if len(blocks) == 1 else "all"
            yield Hypothesis(parameter, term, tested, assumed, partial(_are_determined, pairs))


def _are_determined(pairs: Sequence[tuple[FixedBlock, Sequence[sparse.csr_array]]]) -> bool:
    return all(block.is_determined(rows).all() for block, part in pairs for rows in part)


def _stacked(parts: Sequence[sparse.csr_array]) -> sparse.csr_array:
    rows = sparse.csr_array(sparse.vstack(parts)) if len(parts) > 1 else parts[0]
    rows.eliminate_zeros()
    return rows


def _after_all_but_relatives(block: FixedBlock, at: int) -> tuple[sparse.csr_array, sparse.csr_array]:
    """A term's relatives are the interactions that contain it."""
    labels = [{variable.label for variable in term.variables} for term in block.term.terms]
    sizes = [term.size for term in block.term.terms]
    relatives = np.repeat([each > labels[at] for each in labels], sizes)
    own = np.repeat(np.arange(len(sizes)) == at, sizes)
    assumed = _constraints(block, relatives)
    if not (block.is_aliased.any() and assumed.shape[0]):
        return _constraints(block, own if assumed.shape[0] else own | relatives), assumed
    both = _constraints(block, relatives | own)
    return sparse.csr_array(linalg.null_space((assumed @ both.T).toarray(), rcond=1e-9).T @ both), assumed


def _constraints(block: FixedBlock, dropped: Mask) -> sparse.csr_array:
    """What is lost with these columns. An aliased column that stays can stand in for some of them."""
    lost = np.flatnonzero(dropped & block.term.kept)
    stand_ins = block.aliases[np.ix_(lost, ~dropped[block.is_aliased])]
    if not (is_replaced := stand_ins.any(axis=1)).any():
        return _unit_rows(lost, len(dropped))
    combinations = sparse.csr_array(linalg.null_space(stand_ins[is_replaced].T, rcond=1e-9).T)
    kept, replaced = (_unit_rows(each, len(dropped)) for each in (lost[~is_replaced], lost[is_replaced]))
    return _stacked([kept, combinations @ replaced])


def _unit_rows(indices: Indices, width: int) -> sparse.csr_array:
    """Those rows of the identity."""
    return sparse.csr_array((np.ones(len(indices)), indices, np.arange(len(indices) + 1)), shape=(len(indices), width))


def _to_sum_coding(block: FixedBlock) -> sparse.csr_array:
    """The map from the coefficients to those that the model would have with factors that sum to zero."""
    if block.is_aliased.any():
        advice = "Use type 2, or merge levels so that no cell is empty."
        raise InputError(f"Type III tests are not defined when coefficients are aliased. {advice}", code="aliased")
    position: dict[_Monomial, int] = {}

    def coding(centred: bool) -> sparse.csc_array:
        columns = [column for term in block.term.terms for column in _expanded(term, centred)]
        places = [position.setdefault(key, len(position)) for column in columns for key in column]
        if len(position) > len(columns):
            raise InputError("Type III tests need every term that an interaction contains. Add those, or use type 2.")
        values, starts = [value for each in columns for value in each.values()], np.cumsum([0, *map(len, columns)])
        return sparse.csc_array((values, places, starts), shape=(len(columns),) * 2)

    treatment, summing = coding(centred=False), splu(coding(centred=True))
    parts = (summing.solve(treatment[:, some].toarray()) for some in chunks(slice(0, len(position)), _COLUMNS_AT_ONCE))
    return sparse.csr_array(
        sparse.hstack([sparse.csr_array(np.where(np.abs(each) > 1e-12, each, 0)) for each in parts])
    )


def _expanded(term: FixedTerm, centred: bool) -> Iterator[dict[_Monomial, float]]:
    """Each column as a polynomial in the numbers and in the indicators of all levels but the first."""
    for parts in product(*(_factors(variable, centred) for variable in reversed(term.variables))):
        column: dict[_Monomial, float] = {frozenset(): 1.0}
        for part in parts:
            column = {key | other: value * weight for key, value in column.items() for other, weight in part.items()}
        yield column


def _factors(variable: Variable, centred: bool) -> list[dict[_Monomial, float]]:
    count = len(variable.names if variable.levels is None else variable.levels)
    own: list[_Monomial] = [frozenset([(variable.label, at)]) for at in range(count)]
    if variable.levels is None:
        return [{each: 1.0} for each in own]
    if variable.skipped:
        return [{each: 1.0} | ({frozenset(): -1 / count} if centred else {}) for each in own[1:]]
    return [{frozenset(): 1.0} | dict.fromkeys(own[1:], -1.0), *({each: 1.0} for each in own[1:])]

"""What combines with what, for the docs: python -m benchmarks.combinations.tables rewrites them."""

from pathlib import Path

from benchmarks.combinations.cells import CORRELATED, ESTIMATORS, RESPONSES, TERMS, Cell
from benchmarks.combinations.checks import ANALYSES, Trial
from core import catalogue

PAGE = Path(__file__).parents[2] / "docs" / "regression.md"
_BEGIN, _END = "<!-- generated -->\n", "<!-- end generated -->\n"
_SORTS = {term.sort: term for term in reversed(TERMS)}


def _code(names):
    return ", ".join(f"`{name}`" for name in names)


def _described(responses):
    """A form is named by itself when all its families are here."""
    parts = [_code(each.family for each in responses if not each.sort)]
    for sort in dict.fromkeys(each.sort for each in responses if each.sort):
        own = [each for each in responses if each.sort == sort]
        is_whole = own == [each for each in RESPONSES if each.sort == sort]
        parts.append(sort if is_whole else f"{_code(each.family for each in own)} with {sort}")
    return "; ".join(filter(None, parts))


def _table(header, groups):
    """A form that behaves as its plain family does is left out, and the largest group is "any other"."""
    *named, (usual, _) = sorted(groups.items(), key=lambda group: len(group[1]))
    rows = [header, ["---"] * len(header)]
    for cells, responses in named:
        plain = {each.family for each in responses if not each.form}
        rows.append([_described([each for each in responses if not (each.form and each.family in plain)]), *cells])
    return "".join(f"| {' | '.join(row)} |\n" for row in [*rows, ["any other", *usual]])


def _accepted_terms(response, estimator):
    sorts = [
        sort
        for sort in dict.fromkeys(term.sort for term in TERMS)
        if Cell(response, _SORTS[sort], estimator).is_accepted()
    ]
    others = [sort for sort in sorts if sort != CORRELATED]
    if len(others) == len(_SORTS) - 1:
        return f"all, and {CORRELATED}" if CORRELATED in sorts else "all"
    return ", ".join(sorts) or "none"


def _abilities(response, estimator):
    trial = Trial(Cell(response, TERMS[0], estimator))
    types = [each for each in trial.fit.prediction_types if each not in ("link", "terms")]
    return _code(types), [kind for kind in ANALYSES if not trial.accepts(kind)]


def generated():
    terms, alike, abilities = {}, {}, {}
    for response in RESPONSES:
        terms.setdefault(tuple(_accepted_terms(response, each) for each in ESTIMATORS), []).append(response)
        if not Cell(response, TERMS[0], "ml").is_accepted():
            continue
        outcome = catalogue.parse_model(Cell(response, TERMS[0], "ml").model).plan([]).outcome
        alike.setdefault((type(outcome), outcome.prediction_types, outcome.capabilities), []).append(response)
    for responses in alike.values():
        # One fit stands for all that declare the same: that of a family which compiles quickly.
        chosen = min(responses, key=lambda each: each.family not in ("gaussian", "binomial"))
        types, refused = _abilities(chosen, "ml")
        abilities.setdefault((types, _code(refused) or "none"), []).extend(responses)
    gaussian = next(each for each in RESPONSES if each.name == "gaussian")
    lacking = [
        f"`{each}` fits refuse {_code(kinds)}." for each in ESTIMATORS if (kinds := _abilities(gaussian, each)[1])
    ]
    return "\n".join(
        [
            _table(["response", *(f"`{each}`" for each in ESTIMATORS)], terms),
            _table(["response", "predictions besides `link` and `terms`", "analyses refused"], abilities),
            "".join(f"- {line}\n" for line in lacking),
        ]
    )


def current_page():
    before, rest = PAGE.read_text().split(_BEGIN)
    return f"{before}{_BEGIN}{generated()}{_END}{rest.split(_END)[1]}"


if __name__ == "__main__":
    PAGE.write_text(current_page())

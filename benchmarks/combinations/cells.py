"""The cells of the sweep. Each simulates its own model, so the right answer is known."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cache
from itertools import product

import numpy as np
import polars as pl
from scipy import special

from core import catalogue
from core.data import Data, Schema
from core.errors import InputError
from core.likelihoods.registry import FAMILIES
from core.likelihoods.zeros import WithZeros

SLOPE = 0.7
"""Of x, in the first predictor."""
N_GROUPS, N_TIMES, N_ROWS, TRIALS = 20, 5, 400, 10
_PREDICTORS = {"mu": 0.9, "sigma": -0.9, "nu": 0.15, "tau": 2.0, "zi": -1.5}
_OWN_PREDICTORS = {
    "student_t": {"nu": 1.8},
    "von_mises": {"sigma": 1.5},
    "skellam": {"sigma": 0.3},
    "inverse_gaussian": {"sigma": -1.4},
    "beta_binomial": {"sigma": -2.0},
}
_SORTS = {
    "inflated": "inflated zeros",
    "hurdle": "a hurdle",
    "censored": "censoring",
    "days_alive": "`days_alive`",
    "binary_probit": "0s and 1s",
}
_EVENTS = np.array(["none", "relapse", "death"])


@dataclass(frozen=True, eq=False)
class Response:
    family: str
    form: str = ""
    """What sets it apart from the plain family."""
    left: str = "y"
    fields: dict = field(default_factory=dict)

    @property
    def name(self):
        return f"{self.family}+{self.form}" if self.form else self.family

    @property
    def sort(self):
        """The form, in words."""
        return _SORTS.get(self.form, self.form and "a formula for a second parameter")

    def draw(self, eta, rows, generator):
        """The response's columns."""
        if self.family == "ordinal":
            shift = 0.3 * rows["w"] * (self.form == "sigma")
            cuts = np.array([[-1.5], [0], [1.5]]) + np.array([[-1], [0], [1]]) * shift
            return {"y": (eta + generator.logistic(size=N_ROWS) > cuts).sum(axis=0)}
        if self.family == "multinomial":
            return {"y": (np.array([0 * eta, eta, eta / 2]) + generator.gumbel(size=(3, N_ROWS))).argmax(axis=0)}
        if self.family in ("cox", "fine_gray"):
            return self._events(np.exp(eta), generator)
        y = self._from_family(eta, rows, generator)
        if self.form == "censored":
            limit = generator.permutation(y) + np.subtract(*np.quantile(y, [0.75, 0.25]))
            return {"y": np.minimum(y, limit), "upper": pl.Series(np.where(y < limit, y, np.nan), nan_to_null=True)}
        return {"y": y, "died": generator.random(N_ROWS) < 0.2}

    def _events(self, risk, generator):
        """The incidence of relapse is 1 - (1 - share * (1 - exp(-t))) ** risk, as in Fine and Gray's simulations."""
        share = 1.0 if self.family == "cox" else 0.6
        reached = -np.expm1(-generator.exponential(size=N_ROWS) / risk) / share
        is_relapse, (other, limit) = reached < 1, generator.exponential([[1], [4]], (2, N_ROWS))
        time = np.where(is_relapse, -np.log1p(-np.where(is_relapse, reached, 0)), other)
        return {"y": np.minimum(time, limit), "event": _EVENTS[(2 - is_relapse) * (time < limit)]}

    def _from_family(self, eta, rows, generator):
        family = FAMILIES[self.family](self.fields.get("link"))
        if "zeros" in self.fields:
            family = WithZeros(base=family, form=self.fields["zeros"])
        chosen = _PREDICTORS | _OWN_PREDICTORS.get(self.family, {})
        predictors = np.array([np.full(N_ROWS, chosen[each.name]) for each in family.parameters])
        predictors[0] += eta - 0.9 * family.has_trials
        for at, each in enumerate(family.parameters):
            predictors[at] += 0.2 * rows["w"] * (each.name in self.fields.get("parameters", ()))
        trials = {"trials": TRIALS} if self.left.startswith("cbind") else {}
        return family.distribution(*family.values(predictors), **trials).rvs(N_ROWS, generator)


def _responses():
    """A family's forms are together, so that they share compiled code."""
    for name, family in FAMILIES.items():
        left, further = f"cbind(y, {TRIALS} - y)" if family.has_trials else "y", family().parameters[1:2]
        yield Response(name, "", left)
        for each in further:
            yield Response(name, each.name, left, {"parameters": {each.name: "~ w"}})
        has_zeros = family.support.has_zero
        for form in ("inflated", "hurdle")[not has_zeros :]:
            if not family().refusal_of_zeros(form):
                yield Response(name, form, left, {"zeros": form, "parameters": {"zi": "~ w"}})
        if family.has_log_cdf:
            yield Response(name, "censored", "interval(y, upper)")
    yield Response("binomial", "binary_probit", fields={"link": "probit"})
    yield Response("lognormal", "days_alive", "days_alive(y, died, 10)")
    yield from (Response("ordinal"), Response("ordinal", "sigma", fields={"parameters": {"sigma": "~ w"}}))
    yield Response("multinomial")
    yield Response("cox", left='Surv(y, event == "relapse")')
    yield Response("fine_gray", left="Surv(y, event)", fields={"cause": "relapse", "censored": "none"})


@dataclass(frozen=True, eq=False)
class Term:
    text: str
    sort: str
    effect: Callable
    """Of the rows' columns."""
    is_principal: bool = False
    """Whether it meets every plain family under every estimator."""
    fields: dict = field(default_factory=dict)


def _wave(rows):
    return 0.6 * np.sin(np.pi * rows["z"])


def _surface(rows):
    return np.sin(1.5 * rows["z"]) * rows["v"] + 0.4 * rows["z"]


def _by_group(rows):
    return 0.5 * rows["shocks"][0, rows["g"]]


def _process(rows):
    series = rows["shocks"].copy()
    for at in range(1, N_TIMES):
        series[at] = 0.7 * series[at - 1] + np.sqrt(0.51) * series[at]
    return 0.5 * series[rows["t"], rows["g"]]


def _spread(rows):
    """From events at the times 0 and 2, at the origin."""
    nearness = np.exp(-np.hypot(rows["z"], rows["v"]))
    return 2 * nearness * np.array([0, 1, 0.5, 1, 0.5])[rows["t"]]


FIXED, SMOOTH, NONLINEAR = "fixed terms", "smooths", "shapes and indices"
RANDOM, CORRELATED = "random effects", "correlated errors"
TERMS = [
    Term("z * f", FIXED, lambda rows: (0.3 + 0.6 * (rows["f"] == "b")) * rows["z"], is_principal=True),
    Term("ns(z, 4) + poly(v, 2)", FIXED, _wave, fields={"weights": "copies"}),
    Term("offset(effect)", FIXED, _wave),
    Term("f", FIXED, lambda rows: 0.8 * (rows["f"] == "b"), fields={"covariance": "HC0"}),
    Term("v", FIXED, lambda rows: 0.7 * rows["v"], fields={"covariance": "cluster", "cluster": "g"}),
    Term("s(z,k=8)", SMOOTH, _wave, is_principal=True),
    Term("te(z,v,k=4)", SMOOTH, _surface),
    Term('s(z,bs="cr",k=6) + s(v,k=6) + ti(z,v,k=4)', SMOOTH, _surface),
    Term("s(z,v,k=12)", SMOOTH, _surface),
    Term('s(z,bs="cc",k=6,range=c(-1,1))', SMOOTH, _wave),
    Term('s(z,bs="cp",k=6,range=c(-1,1))', SMOOTH, _wave),
    Term('s(z,bs="ad",k=12,m=3)', SMOOTH, _wave),
    Term("s(z,k=8) + s(v,k=6)", SMOOTH, _wave, fields={"select": True}),
    Term("f + s(z,by=f,k=6)", SMOOTH, lambda rows: _wave(rows) * (1 + (rows["f"] == "b"))),
    Term("s(z,by=v,k=6)", SMOOTH, lambda rows: 2 * _wave(rows) * rows["v"]),
    Term('s(z,f,bs="fs",k=6)', SMOOTH, lambda rows: _wave(rows) * (1 + (rows["f"] == "b"))),
    Term('s(g,bs="re")', SMOOTH, _by_group),
    Term('s(region,bs="mrf",xt="neighbours")', SMOOTH, lambda rows: 0.6 * np.sin(rows["g"] / 3)),
    Term('diffusion(t,z,v,events="events",lags=3,radius=3,k=3)', SMOOTH, _spread),
    Term('s(z,k=6,shape="increasing")', NONLINEAR, lambda rows: special.expit(5 * rows["z"])),
    Term("si(z,v,k=6)", NONLINEAR, lambda rows: 0.7 * np.tanh(2 * rows["z"] + rows["v"])),
    Term("(1|g)", RANDOM, _by_group, is_principal=True),
    Term("(z|g)", RANDOM, lambda rows: _by_group(rows) + 0.5 * rows["shocks"][1, rows["g"]] * rows["z"], True),
    Term("(1|g) + (1|t)", RANDOM, lambda rows: _by_group(rows) + 0.3 * rows["shocks"][rows["t"], 0]),
    Term("(1|g/t)", RANDOM, _process),
    Term("s(z,k=8) + (1|g)", RANDOM, lambda rows: _wave(rows) + _by_group(rows)),
    Term("ar1(t|g)", RANDOM, _process, is_principal=True),
    Term("ou(t|g)", RANDOM, _process),
    Term("z", CORRELATED, lambda rows: 0.7 * rows["z"], fields={"residual_covariance": "cs(visit|g)"}),
]
RESPONSES = list(_responses())
ESTIMATORS = {
    "reml": {},
    "ml": {},
    "bias_reduced": {},
    "penalized": {"penalty": "lasso", "lambda": 0.001},
    "boosting": {"iterations": 60, "step": 0.5},
}


def covariates(term, generator):
    """With the term's true `effect`."""
    rows = dict(zip("xzvw", generator.uniform(-1, 1, (4, N_ROWS)), strict=True))
    rows["g"], rows["visit"] = np.divmod(np.arange(N_ROWS), N_ROWS // N_GROUPS)
    rows |= {"t": rows["visit"] % N_TIMES, "f": generator.choice(list("abc"), N_ROWS)}
    rows |= {"copies": 1 + (generator.random(N_ROWS) < 0.2), "region": np.char.add("r", rows["g"].astype(str))}
    effect = term.effect({**rows, "shocks": generator.standard_normal((N_TIMES, N_GROUPS))})
    return rows | {"effect": effect - effect.mean()}


@cache
def simulated(response, term, seed):
    generator = np.random.default_rng([seed, zlib.crc32(f"{response.name} {term.text}".encode())])
    rows = covariates(term, generator)
    regions = [f"r{at}" for at in range(N_GROUPS)]
    extra = {
        "neighbours": pl.DataFrame({"region": regions[1:], "neighbour": regions[:-1]}),
        "events": pl.DataFrame({"t": [0, 2], "z": [0.0, 0.0], "v": [0.0, 0.0]}),
    }
    drawn = response.draw(SLOPE * rows["x"] + rows["effect"], rows, generator)
    return Data(pl.DataFrame(rows | drawn), extra)


@cache
def _schema(response):
    return Schema.of(simulated(response, TERMS[0], 1))


@dataclass(frozen=True)
class Cell:
    response: Response
    term: Term
    estimator: str
    seed: int = 1

    @property
    def name(self):
        return f"{self.response.name} {self.term.text} {self.estimator}"

    @property
    def data(self):
        return simulated(self.response, self.term, self.seed)

    @property
    def model(self):
        return {
            "kind": "regression",
            "formula": f"{self.response.left} ~ x + {self.term.text}",
            "family": self.response.family,
            "estimator": {"type": self.estimator, **ESTIMATORS[self.estimator]},
            **self.response.fields,
            **self.term.fields,
        }

    def is_accepted(self):
        try:
            catalogue.check(catalogue.parse_model(self.model), _schema(self.response))
        except InputError:
            return False
        return True


def every_cell(seed):
    return [Cell(*parts, seed) for parts in product(RESPONSES, TERMS, ESTIMATORS)]


def covering_sample(seed):
    """Each plain family with each principal term and estimator. Then enough others that every response meets every
    estimator and every sort of term, and every term meets every estimator under two responses."""
    cells, generator, chosen, met = every_cell(seed), np.random.default_rng(seed), set(), set()
    for at in generator.permutation(len(cells)):
        cell = cells[at]
        response, term, estimator = cell.response, cell.term, cell.estimator
        pairs = {(response, estimator), (response, term.sort), (term, estimator, at % 2)}
        if ((term.is_principal and not response.form) or pairs - met) and cell.is_accepted():
            chosen.add(cell)
            met |= pairs
    return [cell for cell in cells if cell in chosen]

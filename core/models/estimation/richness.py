"""The number of species, when each misidentified specimen passes for a new one that was seen once."""

from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import optimize, special

from core.arrays import Matrix, Vector
from core.data import Data, Schema
from core.errors import InputError
from core.models.columns import check_numbers, counts_of, named
from core.models.kind import ModelSpec
from core.models.samples import Sample
from core.numerics.monte_carlo import central
from core.plots import marks
from core.plots.compose import stack
from core.progress import Run
from core.result import Check, Notice, Result, tidy
from core.spec import ColumnName, Source

MISIDENTIFICATION = Source(
    "D. Di Cecco and A. Tancredi", "Species sampling with misidentification: a Bayesian parametric approach", 2024
)
_CELLS, _ZOOMS, _NEGLIGIBLE = 400, 3, 25
_MOST_UNSEEN, _MOST_SEEN, _DIVERSITY_DRAWS = 10**9, 1_000_000, 500
_Prior = Annotated[list[Annotated[float, Field(ge=1e-6, le=1e6)]], Field(min_length=2, max_length=2)]


class SpeciesRichnessSpec(ModelSpec):
    """The posterior of the number of species, with Poisson abundances and an unknown rate of misidentification."""

    title = "Species richness under misidentification"
    sources = (MISIDENTIFICATION,)
    departures = (
        "The paper samples by Gibbs. We integrate the two rates out and draw independently from the posterior of the "
        "two counts on an adaptive grid, so there is no chain to converge. The paper gives no values for its priors.",
    )

    kind: Literal["species_richness"]
    count: ColumnName
    """How often a species was recorded."""
    frequency: ColumnName | None = None
    """How many species have that count. By default a row is one species."""
    abundance_prior: _Prior = Field(default=[1, 0.01])
    """The shape and rate of the gamma prior on the mean count."""
    error_prior: _Prior = Field(default=[1, 1])
    """The two shapes of the beta prior on the chance of misidentification."""
    draws: Annotated[int, Field(ge=1000, le=100_000)] = 10_000

    def check(self, schema: Schema) -> None:
        check_numbers(schema, "count", [self.count])
        check_numbers(schema, "frequency", [self.frequency] if self.frequency else [])

    def fit(self, data: Data, run: Run) -> Result:
        frame = Sample.of(data, [self.count], fewest=1, also=[self.frequency]).frame
        counts, *given = (counts_of(frame.data, node, 1e9) for node in named([self.count, self.frequency]))
        frequencies = (given[0] if given else np.ones(len(counts))) * (counts > 0)
        if frequencies.sum() > _MOST_SEEN:
            raise InputError(f"The limit is {_MOST_SEEN:,} recorded species.", code="too_large")
        counts = counts.repeat(frequencies.astype(int))
        repeated, specimens, generator = counts[counts > 1], counts.sum(), run.generator()
        if np.count_nonzero(counts > 2) < 2:
            raise InputError("Telling rare species from errors needs two species recorded three times or more.")
        singles, (shape, rate), (wrong, right) = len(counts) - len(repeated), self.abundance_prior, self.error_prior
        ghosts, species = self._counts(singles, len(repeated), specimens, generator)
        abundance = generator.gamma(specimens + shape, 1 / (species + rate))
        error = generator.beta(ghosts + wrong, specimens - ghosts + right)
        diversity = np.empty(_DIVERSITY_DRAWS)
        for at in range(_DIVERSITY_DRAWS):
            run.progress(at / _DIVERSITY_DRAWS, "drawing")
            identified = np.append(repeated, np.ones(singles - int(ghosts[at])))
            diversity[at] = _diversity(identified, int(ghosts[at]), int(species[at]), generator)
        draws = {"species": species, "misidentification": error, "abundance": abundance, "false_species": ghosts}
        summaries = {**draws, "shannon_diversity": diversity}
        lower, upper = np.array([list(central(each, run.level).values()) for each in summaries.values()]).T
        medians = np.array([np.median(each) for each in summaries.values()])
        check = _evenness_check(repeated)
        # Whole numbers would fall unevenly into the histogram's bins.
        spread_out = (species + generator.random(len(species)) - 0.5)[species <= np.quantile(species, 0.995)]
        shown = {"Species": spread_out, "Chance of misidentification": error}
        return Result(
            {
                "recorded_species": len(counts),
                "singletons": singles,
                "specimens": int(specimens),
                "species": medians[0],
            },
            {
                "estimates": tidy(quantity=list(summaries), estimate=medians, lower=lower, upper=upper),
                "draws": tidy(**draws),
            },
            [*frame.warnings, *[Notice("uneven_abundance", check.message)] * (check.status != "ok")],
            ["Estimates are posterior medians."],
            checks=[check],
            plots={"posterior": stack([marks.histogram(each, name, density=True) for name, each in shown.items()])},
        )

    def _counts(self, singles: int, repeated: int, specimens: float, generator: np.random.Generator) -> Matrix:
        """Draws of the number of false species, and of true ones."""
        (shape, rate), (wrong, right) = self.abundance_prior, self.error_prior

        def given(ghosts: Vector) -> tuple[Matrix, Matrix]:
            false, seen = ghosts[:, None], singles + repeated - ghosts[:, None]
            own = special.betaln(false + wrong, specimens - false + right)
            own -= special.gammaln(false + 1) + special.gammaln(singles - false + 1)

            def log_density(unseen: Matrix) -> Matrix:
                total = seen + unseen
                ways = special.gammaln(total) - special.gammaln(unseen + 1) + false * np.log(total)
                return np.asarray(own + ways - (specimens + shape) * np.log(total + rate))

            unseen, log_masses = _cells(log_density, len(ghosts), _MOST_UNSEEN)
            return seen + unseen, log_masses

        ghosts, outer = _cells(lambda points: special.logsumexp(given(points[0])[1], axis=1)[None], 1, singles)
        species, inner = given(ghosts[0])
        chances = (special.softmax(outer[0])[:, None] * special.softmax(inner, axis=1)).ravel()
        drawn = generator.choice(len(chances), self.draws, p=chances)
        return np.array([ghosts[0, drawn // _CELLS], species.ravel()[drawn]])


def _cells(log_density: Callable[[Matrix], Matrix], rows: int, most: int) -> tuple[Matrix, Matrix]:
    """For densities on the integers from 0 to `most`: points that cover where each has mass, and their log masses."""
    low, stop, places = np.zeros((rows, 1)), np.full((rows, 1), most + 1.0), np.arange(_CELLS + 1)
    for _ in range(_ZOOMS):
        spaced = np.round((low + _CELLS) * ((stop + _CELLS) / (low + _CELLS)) ** (places / _CELLS)) - _CELLS
        edges = np.minimum(np.maximum(spaced, low + places), stop)
        points = np.minimum((edges[:, :-1] + edges[:, 1:]) // 2, stop - 1)
        with np.errstate(divide="ignore"):
            log_masses = log_density(points) + np.log(np.diff(edges))
        matters = log_masses > log_masses.max(axis=1, keepdims=True) - _NEGLIGIBLE
        first, last = matters.argmax(axis=1, keepdims=True), _CELLS - matters[:, ::-1].argmax(axis=1, keepdims=True)
        low, stop = (np.take_along_axis(edges, np.clip(at, 0, _CELLS), axis=1) for at in (first - 1, last + 1))
    return points, log_masses


def _diversity(identified: Vector, ghosts: int, species: int, generator: np.random.Generator) -> float:
    """The exponential of Shannon's index, once each misidentified specimen is given back to a random species."""
    owners = generator.integers(species, size=ghosts)
    is_seen = owners < len(identified)
    seen = identified + np.bincount(owners[is_seen], minlength=len(identified))
    counts = np.append(seen, np.unique(owners[~is_seen], return_counts=True)[1])
    return float(np.exp(special.entr(counts / counts.sum()).sum()))


def _evenness_check(repeated: Vector) -> Check:
    """The dispersion of the counts above 1, which misidentification does not add to."""

    def moment(rate: float, order: int) -> float:
        """The factorial moment, for an order of 1 or 2."""
        return float(rate**order * (-np.expm1(-rate)) ** (2 - order) / special.gammainc(2, rate))

    mean = repeated.mean()
    rate = optimize.brentq(lambda each: moment(each, 1) - mean, 1e-9, mean + 1)
    ratio = float(repeated.var(ddof=1) / (moment(rate, 2) + mean - mean**2))
    p_value = float(special.chdtrc(len(repeated) - 1, ratio * (len(repeated) - 1)))
    if p_value > 0.001:
        return Check("equal_abundance", "ok", "The counts above 1 vary as Poisson counts do.", ratio, p_value)
    message = (
        f"The counts above 1 vary {ratio:.3g} times as much as the Poisson allows. Rare species then pass for errors, "
        "so read the number of species as too low and the misidentification as too high."
    )
    return Check("equal_abundance", "problem", message, ratio, p_value)

"""A cascade between two communities, as a two-type branching process with Poisson offspring."""

from typing import Annotated, Literal

import numpy as np
from pydantic import Field
from scipy import special

from core.arrays import Matrix
from core.data import Data
from core.models.processes.process import ProcessSpec
from core.numerics.monte_carlo import against_simulation, replicated
from core.plots import marks
from core.plots.compose import layer, stack
from core.plots.fields import Axis
from core.progress import Run
from core.result import Result, tidy
from core.spec import Source

INFORMATION_DIFFUSION = Source(
    "D. J. P. O'Sullivan, C. Pena and A. Dubovskaya",
    "A mathematically tractable model for information diffusion between communities",
    2024,
)
_MEASURES, _COMMUNITIES = ("extinction", "hazard", "reintroduction"), ("1", "2", "both")
_WATCHED = np.array([[1.0, 0, 1], [0, 1, 1]])
# So many active nodes never die out, and more would overflow.
_MOST_ACTIVE = 1e12


class CascadeSpec(ProcessSpec):
    """The chances that a cascade from one node of community 1 stops, or returns, in each of two communities."""

    title = "Cascade in two communities"
    sources = (INFORMATION_DIFFUSION,)
    departures = (
        "The paper omits its iteration for the hazard. We find it, and the reintroduction, from the chance that a "
        "community is silent in two generations running.",
    )

    kind: Literal["cascade"]
    within: Annotated[float, Field(ge=0, le=10_000)]
    """A node's mean number of neighbours in its own community."""
    between: Annotated[float, Field(ge=0, le=10_000)]
    """And in the other."""
    transmission: Annotated[float, Field(gt=0, le=1)]
    """The chance that an active node activates a neighbour."""
    generations: Annotated[int, Field(ge=1, le=2000)] = 20
    replicates: Annotated[int, Field(ge=100, le=1_000_000)] = 20_000
    """Simulated cascades, to check the calculation."""

    def fit(self, data: Data, run: Run) -> Result:
        means = self.transmission * np.array([[self.within, self.between], [self.between, self.within]])
        exact = self._probabilities(means).ravel()
        counts = replicated(
            lambda generator, size: self._simulate(means, generator, size), self.replicates, self.generations, run, 1e8
        )
        hits, trials = counts.sum(axis=0)
        simulated, check = against_simulation(exact, hits.ravel(), trials.ravel(), run.level)
        measure, generation, community = np.indices(hits.shape).reshape(3, -1)
        labels = {"measure": np.array(_MEASURES)[measure], "community": np.array(_COMMUNITIES)[community]}
        table = tidy(**labels, generation=generation + 1, probability=exact, **simulated)
        table = table.filter((measure != 2) | (community != 2))
        axes = Axis("generation", "Generation"), Axis("probability", "Probability")
        group, shares = Axis("community", "Community"), Axis("simulated", "Probability")
        # Colours follow the order in which groups appear, which must be the same in every panel.
        plots = [
            layer(
                marks.lines(part, *axes, group=group),
                marks.points(part, axes[0], shares, bars=("lower", "upper"), group=group),
                title=f"{part['measure'][0].capitalize()}, with simulated shares",
            )
            for part in table.sort("community", maintain_order=True).partition_by("measure", maintain_order=True)
        ]
        growth = float(means[0].sum())
        ultimate = -special.lambertw(-growth * np.exp(-growth)).real / growth if growth > 1 + 1e-7 else 1.0
        size = 1 / (1 - growth) if growth < 1 else None
        statistics = {"reproduction_number": growth, "ultimate_extinction": ultimate, "mean_size": size}
        return Result(statistics, {"probabilities": table}, checks=[check], plots={"probabilities": stack(plots)})

    def _probabilities(self, means: Matrix) -> Matrix:
        """By measure, generation and community. It iterates one minus the generating function, to keep small values."""
        # A node counts if it is in the watched community, or else if it has a child there.
        reach = np.hstack([_WATCHED, np.maximum(_WATCHED, -np.expm1(-means @ _WATCHED))])
        path = np.empty((self.generations + 1, 6))
        for generation in range(len(path)):
            path[generation], reach = reach[0], -np.expm1(-means @ reach)
        before, now, either = path[:-1, :3], path[1:, :3], path[:-1, 3:]
        hazard = (either - now) / np.where(before > 1e-290, before, np.nan)
        reintroduction = (either - before) / np.where(before < 1 - 1e-9, 1 - before, np.nan)
        return np.asarray(np.clip([1 - now, hazard, reintroduction], 0, 1))

    def _simulate(self, means: Matrix, generator: np.random.Generator, size: int) -> Matrix:
        """One row, with the hits and the trials of each probability."""
        active, path = np.tile([1.0, 0.0], (size, 1)), []
        for _ in range(self.generations + 1):
            path.append(active @ _WATCHED > 0)
            active = np.minimum(generator.poisson(active @ means), _MOST_ACTIVE)
        before, now = np.array(path[:-1]), np.array(path[1:])
        events = np.array([[[~now, before & ~now, ~before & now], [np.ones_like(now), before, ~before]]])
        return np.asarray(events.sum(axis=-2))

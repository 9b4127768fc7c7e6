"""Clusters of compositions, along a line, and of unknown number."""

import numpy as np
import polars as pl

from core.models.latent.clusters.latent_line import LATENT_LINES
from core.models.latent.clusters.map_partition import MAP_PARTITIONS
from core.models.latent.mixture.dirichlet_spec import DIRICHLET_DIVERGENCE
from examples.example import Example, ExampleData

PROFILE_WEIGHTS, PROFILE_CONCENTRATIONS = [0.5, 0.3, 0.2], [[2, 8, 12, 4], [6, 6, 2, 10], [15, 5, 4, 3]]


def gene_profiles(n_genes: int = 600, seed: int = 1) -> pl.DataFrame:
    """Each gene's expression under four conditions."""
    generator = np.random.default_rng(seed)
    concentrations = np.array(PROFILE_CONCENTRATIONS)[generator.choice(3, n_genes, p=PROFILE_WEIGHTS)]
    return pl.DataFrame(generator.gamma(concentrations), ["seedling", "root", "leaf", "flower"], orient="row")


def trade(n_countries: int = 44, seed: int = 1) -> pl.DataFrame:
    """Log imports and exports over five years, of countries with one of four degrees of openness."""
    generator = np.random.default_rng(seed)
    openness = np.repeat(generator.choice([-1.5, -0.5, 0.5, 1.5], n_countries), 5)
    year, noise = np.tile(np.arange(2018, 2023), n_countries), generator.normal(0, 0.15, (2, 5 * n_countries))
    return pl.DataFrame(
        {
            "country": np.repeat(np.arange(1, n_countries + 1), 5),
            "year": year,
            "imports": 3.8 + 0.45 * openness + 0.02 * (year - 2020) + noise[0],
            "exports": 3.9 + 0.5 * openness + 0.03 * (year - 2020) + noise[1],
        }
    )


def uniform_sample(n_rows: int = 5000, seed: int = 1) -> pl.DataFrame:
    return pl.DataFrame({"x": np.random.default_rng(seed).uniform(-1, 1, n_rows)})


EXAMPLES = [
    Example(
        "gene_profiles",
        "Genes with like profiles: a Dirichlet mixture",
        {
            "kind": "dirichlet_mixture",
            "parts": ["seedling", "root", "leaf", "flower"],
            "components": 3,
            "compare": [2],
            "reference": {"weights": PROFILE_WEIGHTS, "concentrations": PROFILE_CONCENTRATIONS},
        },
        ExampleData("gene_profiles.parquet", "Simulated.", gene_profiles),
        [DIRICHLET_DIVERGENCE],
    ),
    Example(
        "trade_openness",
        "Countries along a line of imports and exports: a two-level latent line",
        {
            "kind": "latent_line",
            "responses": ["imports", "exports"],
            "components": 4,
            "covariates": "~ year",
            "group": "country",
        },
        ExampleData("trade.parquet", "Simulated.", trade),
        [LATENT_LINES],
    ),
    Example(
        "uniform_partition",
        "A uniform sample splits into equal clusters: the most probable Dirichlet process partition",
        {"kind": "map_partition", "columns": ["x"], "within": 0.02},
        ExampleData("uniform.parquet", "Simulated.", uniform_sample),
        [MAP_PARTITIONS],
    ),
]

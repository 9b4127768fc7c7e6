"""Generalised linear and additive models."""

import numpy as np
import polars as pl

from core.spec import Source
from examples.example import Example, ExampleData

AIR_QUALITY = ExampleData(
    "airquality.csv",
    "New York State Department of Conservation and the National Weather Service, in Chambers, Cleveland, Kleiner "
    "and Tukey (1983); from R's datasets package.",
)
BIRTH_WEIGHT = ExampleData("birthwt.csv", "Hosmer and Lemeshow (1989); from R's MASS package.")
MOTORCYCLE = ExampleData("mcycle.csv", "Silverman (1985); from R's MASS package.")
_GLM = Source("J. A. Nelder and R. W. M. Wedderburn", "Generalized linear models", 1972)
_P_SPLINES = Source("P. H. C. Eilers and B. D. Marx", "Flexible smoothing with B-splines and penalties", 1996)


def shop_sales() -> pl.DataFrame:
    """Busy shops charge more, which hides an elasticity of -1.2 from a model without their effects."""
    generator, shop = np.random.default_rng(1), np.repeat(np.arange(400), 6)
    demand = generator.normal(0, 0.5, 400)[shop]
    price = np.exp(0.4 * demand + generator.normal(0, 0.15, len(shop))).round(2)
    sold = generator.poisson(np.exp(3 + demand) * price**-1.2 * generator.gamma(20, 0.05, len(shop)))
    return pl.DataFrame({"shop": shop, "price": price, "sold": sold})


EXAMPLES = [
    Example(
        "ozone",
        "Ozone in New York: a gamma additive model",
        {"kind": "regression", "formula": "Ozone ~ s(Temp) + s(Wind) + Solar.R", "family": "gamma"},
        AIR_QUALITY,
        [_P_SPLINES],
    ),
    Example(
        "low_birth_weight",
        "Risk factors for low birth weight: logistic regression",
        {"kind": "regression", "formula": "low ~ age + lwt + factor(race) + smoke + ht", "family": "binomial"},
        BIRTH_WEIGHT,
        [Source("D. W. Hosmer and S. Lemeshow", "Applied Logistic Regression", 1989)],
    ),
    Example(
        "motorcycle",
        "Head acceleration in a crash: a P-spline",
        {"kind": "regression", "formula": "accel ~ s(times)"},
        MOTORCYCLE,
        [_P_SPLINES],
    ),
    Example(
        "shop_prices",
        "Prices and sales: a fixed effect for each of 400 shops, and clustered errors",
        {
            "kind": "regression",
            "formula": "sold ~ log(price) + factor(shop)",
            "family": "poisson",
            "covariance": "cluster",
            "cluster": "shop",
        },
        ExampleData("shop_sales", "Simulated.", shop_sales),
        [_GLM],
    ),
]

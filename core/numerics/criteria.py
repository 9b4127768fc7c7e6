"""The statistics that compare fits by their likelihood."""

import math


def aic_and_bic(log_likelihood: float, n_parameters: float, n_rows: float) -> dict[str, float]:
    aic, bic = (penalty * n_parameters - 2 * log_likelihood for penalty in (2, math.log(n_rows)))
    return {"aic": aic, "bic": bic}


def information_criteria(log_likelihood: float, edf: float, n_rows: float) -> dict[str, float]:
    """For a fit whose `edf` counts all its parameters."""
    return {"log_likelihood": log_likelihood, "edf": edf, **aic_and_bic(log_likelihood, edf, n_rows)}

"""The statistics that compare fits by their likelihood."""

import math


def information_criteria(log_likelihood: float, edf: float, n_rows: float) -> dict[str, float]:
    aic, bic = (penalty * edf - 2 * log_likelihood for penalty in (2, math.log(n_rows)))
    return {"log_likelihood": log_likelihood, "edf": edf, "aic": aic, "bic": bic}

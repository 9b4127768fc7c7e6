"""Rubin's rules over fits to multiply imputed datasets."""

from collections.abc import Sequence
from typing import Literal

import polars as pl

from core.analyses.analysis import AnalysisSpec, FinishedFit, FitSummary
from core.data import Schema
from core.errors import InputError, quoted
from core.numerics.rubin import pooled_coefficients
from core.progress import Run
from core.result import Notice, Result
from core.spec import Source


class PoolAnalysis(AnalysisSpec):
    """Combines the coefficients of one model, fitted to each of several imputed datasets."""

    title = "Pooling over imputations"
    sources = (
        Source("D. B. Rubin", "Multiple imputation for nonresponse in surveys", 1987),
        Source("J. Barnard and D. B. Rubin", "Small-sample degrees of freedom with multiple imputation", 1999),
    )
    n_fits = (2, 200)

    kind: Literal["pool"]

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return "coefficients" in fit.tables and fit.model.has_errors

    def check(self, fits: Sequence[FitSummary], schemas: Sequence[Schema]) -> None:
        for fit in fits[1:]:
            if fit.model.model_dump() != fits[0].model.model_dump():
                raise InputError(f"Pooling needs one model, but '{fit.id}' differs from '{fits[0].id}'.")
            if fit.statistics.get("n") != fits[0].statistics.get("n"):
                raise InputError(
                    f"'{fit.id}' and '{fits[0].id}' have different numbers of rows, so they are not imputations of "
                    "one dataset. Impute every missing value first."
                )

    def combine(self, fits: Sequence[FinishedFit], replicates: pl.DataFrame, run: Run) -> Result:
        tables = [fit.table("coefficients") for fit in fits]
        if any(len(table) and not ("std_error" in table and table["std_error"].count()) for table in tables):
            raise InputError("Rubin's rules need standard errors, and these fits have none.", code="not_supported")
        keys = tables[0].columns[: tables[0].columns.index("estimate")]
        for fit, table in zip(fits, tables, strict=True):
            if not table.select(keys).equals(tables[0].select(keys)):
                odd = set(table["term"]).symmetric_difference(tables[0]["term"])
                raise InputError(
                    f"'{fit.id}' and '{fits[0].id}' differ in their terms or in their order: {quoted(sorted(odd))}. "
                    "Give every dataset the same levels."
                )
        table = pooled_coefficients(tables, keys, run.level)
        warnings = []
        if len(table) and not table["between_variance"].sum():
            warnings.append(Notice("no_variation", "The fits are identical, so imputation added no uncertainty."))
        return Result({"n_imputations": len(fits)}, {"coefficients": table}, warnings)

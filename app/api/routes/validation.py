"""Requests checked as at submission, with nothing queued."""

from typing import Literal

from fastapi import APIRouter

from app.api.context import Caller
from app.api.routes.analyses import AnalysisRequest, prepare_analysis
from app.api.routes.fits import FitRequest, prepare_fit
from app.api.schemas import Answer

router = APIRouter()
ROUTERS = [router]


class Validity(Answer):
    valid: Literal[True] = True


@router.post("/fits/validate", tags=["fits"])
def validate_fit(context: Caller, sent: FitRequest) -> Validity:
    """Answers the 422 that submitting this fit would. What needs the rows shows only when it runs."""
    prepare_fit(context, sent)
    return Validity()


@router.post("/analyses/validate", tags=["analyses"])
def validate_analysis(context: Caller, sent: AnalysisRequest) -> Validity:
    """Answers the 422 that submitting this analysis would."""
    prepare_analysis(context, sent)
    return Validity()

"""What the analyses of joint models share."""

from core.analyses.analysis import AnalysisSpec, FitSummary
from core.models.joint.fitted import JointFit
from core.result import Fitted
from core.spec import Source

_SUPER_LEARNING = Source(
    "D. Rizopoulos and J. M. G. Taylor", "Dynamic predictions from joint models using super learning", 2024
)


def joint_fit(fitted: Fitted | None) -> JointFit:
    if not isinstance(fitted, JointFit):
        raise TypeError("applies_to allows only joint models")
    return fitted


class JointAnalysis(AnalysisSpec):
    sources = (_SUPER_LEARNING,)

    @classmethod
    def applies_to(cls, fit: FitSummary) -> bool:
        return fit.model.kind == "joint"

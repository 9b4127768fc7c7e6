"""The analyses of the subpackages."""

from core.analyses.checking.diagnose import DiagnoseAnalysis
from core.analyses.checking.envelope import EnvelopeAnalysis
from core.analyses.comparison.compare import CompareAnalysis
from core.analyses.comparison.pool import PoolAnalysis
from core.analyses.effects.anova import AnovaAnalysis
from core.analyses.effects.marginal_effects import MarginalEffectsAnalysis
from core.analyses.effects.marginal_means import MarginalMeansAnalysis
from core.analyses.effects.subgroups import SubgroupsAnalysis
from core.analyses.joint.outlook import DynamicPrediction
from core.analyses.joint.validation import DynamicAccuracy, SuperLearner
from core.analyses.prediction.predict import PredictAnalysis
from core.analyses.prediction.simulate import SimulateAnalysis
from core.analyses.resampling.bootstrap import BootstrapAnalysis
from core.analyses.resampling.cross_validation import CrossValidationAnalysis

ANALYSES = [
    DynamicPrediction,
    DynamicAccuracy,
    SuperLearner,
    CompareAnalysis,
    AnovaAnalysis,
    MarginalMeansAnalysis,
    MarginalEffectsAnalysis,
    SubgroupsAnalysis,
    PoolAnalysis,
    CrossValidationAnalysis,
    BootstrapAnalysis,
    EnvelopeAnalysis,
    DiagnoseAnalysis,
    SimulateAnalysis,
    PredictAnalysis,
]

"""The analyses of joint models."""

from core.analyses.joint.outlook import DynamicPrediction
from core.analyses.joint.validation import DynamicAccuracy, SuperLearner

ANALYSES = [DynamicPrediction, DynamicAccuracy, SuperLearner]

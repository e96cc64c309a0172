"""What `thalweg.models` exports."""

from thalweg.models.acquisition.ufodt import Ufodt, UfodtCase, UfodtRun
from thalweg.models.bandits.campaign.bandit import CampaignBandit, Choice
from thalweg.models.bandits.omega_ucb import OmegaUcb
from thalweg.models.bandits.policy import ArmEstimate
from thalweg.models.blend.estimators import Blend, BlendExplanation, BlendRegressor, Reason
from thalweg.models.core.state import StateError
from thalweg.models.core.values.reading import InputError
from thalweg.models.drift.abcd import Abcd, Drift, FeatureChange
from thalweg.models.trees.export import Condition, Explanation
from thalweg.models.trees.kinds import Efdt, HoeffdingTree, Plastic, PlasticA

__all__ = [
    "Abcd",
    "ArmEstimate",
    "Blend",
    "BlendExplanation",
    "BlendRegressor",
    "CampaignBandit",
    "Choice",
    "Condition",
    "Drift",
    "Efdt",
    "Explanation",
    "FeatureChange",
    "HoeffdingTree",
    "InputError",
    "OmegaUcb",
    "Plastic",
    "PlasticA",
    "Reason",
    "StateError",
    "Ufodt",
    "UfodtCase",
    "UfodtRun",
]

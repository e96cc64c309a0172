"""The learners that a pipeline can name as its `model`, or as a challenger's."""

from thalweg.models.core.learner import Learner
from thalweg.models.trees.learners import EfdtLearner, HoeffdingLearner, PlasticALearner, PlasticLearner

LEARNERS: dict[str, type[Learner]] = {
    "plastic-a": PlasticALearner,
    "plastic": PlasticLearner,
    "efdt": EfdtLearner,
    "hoeffding": HoeffdingLearner,
}

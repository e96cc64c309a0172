"""The learners that a pipeline can name as its `model`, or as a challenger's."""

from thalweg.models.blend.learner import BlendLearner, BlendRegressorLearner
from thalweg.models.core.learner import Learner
from thalweg.models.external.learners import ExpertAlone
from thalweg.models.trees.learners import tree_learner

LEARNERS: dict[str, type[Learner]] = {
    "blend": BlendLearner,
    "plastic-a": tree_learner("plastic-a"),
    "plastic": tree_learner("plastic"),
    "efdt": tree_learner("efdt"),
    "hoeffding": tree_learner("hoeffding"),
    "expert": ExpertAlone,
}
# Those for `task = "regression"`.
REGRESSORS: dict[str, type[Learner]] = {"blend": BlendRegressorLearner, "expert": ExpertAlone}


def learners_for(task: str) -> dict[str, type[Learner]]:
    return REGRESSORS if task == "regression" else LEARNERS

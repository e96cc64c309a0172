"""The learners that a pipeline can name as its `model`, or as a challenger's."""

from thalweg.models.core.learner import Learner
from thalweg.models.trees.learners import tree_learner

LEARNERS: dict[str, type[Learner]] = {
    "plastic-a": tree_learner("plastic-a"),
    "plastic": tree_learner("plastic"),
    "efdt": tree_learner("efdt"),
    "hoeffding": tree_learner("hoeffding"),
}
# Those for `task = "regression"`.
REGRESSORS: dict[str, type[Learner]] = {}


def learners_for(task: str) -> dict[str, type[Learner]]:
    return REGRESSORS if task == "regression" else LEARNERS

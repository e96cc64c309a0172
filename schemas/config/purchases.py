"""What a pipeline that buys features makes of its settings, taken together."""

from typing import TYPE_CHECKING

from thalweg.schemas.acquisition import Policy
from thalweg.schemas.config.derived_rules import following_purchases
from thalweg.schemas.config.settings import EngineSettings

if TYPE_CHECKING:
    from thalweg.models.acquisition.settings import Terms


def terms_of(settings: EngineSettings) -> "Terms":
    """Building them checks them."""
    from thalweg.models.acquisition.settings import Formula  # `--help` must not load numba

    if settings.decision is not None and settings.decision.error_costs is None:
        raise ValueError(
            'with model = "ufodt", decision takes only error_costs, which also tell it what to buy'
        )
    formulas = {
        name: Formula(item.operands[0], item.operands[1], item.ratio is not None)
        for name, item in following_purchases(settings).items()
    }
    error_costs = settings.decision.error_costs if settings.decision else None
    return settings.acquisition.terms(
        settings.costs, settings.feature_types, error_costs=error_costs, formulas=formulas
    )


def policy_of(settings: EngineSettings, otherwise: Policy | None = None) -> Policy:
    """`otherwise` serves if no setting names a policy or calls for one."""
    from thalweg.models.acquisition.settings import policy_for, tuned_setting, usual_policy

    given = settings.acquisition
    needs_plan = terms_of(settings).needs_plan or ("ask_together" if given.ask_together else None)
    tuned = tuned_setting(given.confidence, given.n_hypotheses, given.threshold_search)
    return policy_for(settings.policy, needs_plan, tuned, otherwise or usual_policy(given.exploration))

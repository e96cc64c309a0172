"""The rules between a pipeline's `expert`, which is the user's own model, and its models."""

from thalweg.schemas.config.settings import EXPERT_ALONE, EngineSettings


def check_expert(settings: EngineSettings, has_expert: bool, has_names: bool = False) -> None:
    models = {settings.model, *(item.model or settings.model for item in settings.challengers.values())}
    if has_expert:
        from thalweg.models.registry import LEARNERS, REGRESSORS  # numba is slow to load

        learners = LEARNERS if settings.task == "classification" else REGRESSORS
        takers = [name for name, learner in learners.items() if learner.takes_expert]
        if models.isdisjoint(takers):
            choices = " or ".join(f'"{name}"' for name in takers)
            raise ValueError(
                f'expert does not go with model = "{settings.model}": choose the model {choices}'
            )
    elif EXPERT_ALONE in models:
        raise ValueError(f'the model "{EXPERT_ALONE}" needs your model file: give it as expert, or --expert')
    elif has_names:
        raise ValueError("there are names for the features or classes of an expert, but there is no expert")

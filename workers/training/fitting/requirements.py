"""What a recipe needs of this machine."""

from importlib.util import find_spec

from thalweg.schemas.training import Method, Recipe
from thalweg.workers.training.terms import TrainingError

NEED_TORCH: tuple[Method, ...] = ("neural", "online")
INSTALL_TORCH = "run `pip install '.[train]'` in Thalweg's folder, or `pip install torch`"


def has_torch() -> bool:
    return find_spec("torch") is not None


def check_recipe(recipe: Recipe) -> None:
    """Refuse what this machine cannot train."""
    needs = {
        "a student": recipe.student_width is not None,
        f"the embedding {recipe.embedding!r}": recipe.embedding in NEED_TORCH,
        "the device 'cuda'": recipe.device == "cuda",
    }
    for what, is_wanted in needs.items():
        if is_wanted and not has_torch():
            raise TrainingError(f"{what} needs torch, which is absent: {INSTALL_TORCH}")
    if recipe.device == "cuda":
        import torch

        if not torch.cuda.is_available():
            raise TrainingError(
                "torch finds no CUDA device: use the device 'cpu', or check the driver and torch's build"
            )

"""Readies the process to run engines."""

from collections.abc import Callable

from threadpoolctl import threadpool_limits

from thalweg.models.drift import detector
from thalweg.models.embeddings import artifact
from thalweg.models.trees import learner
from thalweg.schemas.config.pipelines import EngineSettings, Family
from thalweg.workers.engine.programs.acquire import program as acquisition
from thalweg.workers.engine.programs.spend import program as budget
from thalweg.workers.engine.waiting import id_chains

_COMPILERS: dict[Family, tuple[Callable[[], None], ...]] = {
    "tree": (learner.compile_kernels, detector.compile_kernels, artifact.compile_kernels),
    "none": (detector.compile_kernels, artifact.compile_kernels),
    "ufodt": (acquisition.compile_kernels, detector.compile_kernels),
    "bandit": (budget.compile_kernels,),
}


def prepare_kernels(*pipelines: EngineSettings) -> None:
    """Compile or load the kernels of these pipelines, or of every kind, and pin BLAS to one thread.

    With more threads, results could vary.
    """
    id_chains.compile_kernels()
    families = [settings.family for settings in pipelines] or list(_COMPILERS)
    for compile_kernels in dict.fromkeys(item for family in families for item in _COMPILERS[family]):
        compile_kernels()
    threadpool_limits(1)

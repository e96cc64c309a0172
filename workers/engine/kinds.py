"""The program for each kind of pipeline, and what readies the process to run them."""

from threadpoolctl import threadpool_limits

from thalweg.models.derived import pool
from thalweg.models.registry import REGRESSORS
from thalweg.schemas.config.kinds import ACQUIRE, PREDICT, SPEND, WATCH
from thalweg.schemas.config.settings import EngineSettings
from thalweg.workers.engine.core.program import Program
from thalweg.workers.engine.programs.acquire.program import AcquisitionProgram
from thalweg.workers.engine.programs.predict.program import PredictProgram, WatchProgram
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.engine.waiting import id_chains

PROGRAMS: dict[str, type[Program]] = {
    PREDICT.family: PredictProgram,
    WATCH.family: WatchProgram,
    ACQUIRE.family: AcquisitionProgram,
    SPEND.family: BudgetProgram,
}


def prepare_kernels(*pipelines: EngineSettings) -> None:
    """Compile or load the kernels of these pipelines, or of every kind, and pin BLAS to one thread.

    With more threads, results could vary.
    """
    id_chains.compile_kernels()
    for family in dict.fromkeys(settings.family for settings in pipelines) or PROGRAMS:
        PROGRAMS[family].compile_kernels()
    # A pipeline's task is fixed, so no other can come to need these.
    if not pipelines or any(settings.task == "regression" for settings in pipelines):
        for learner in REGRESSORS.values():
            learner.compile_kernels()
    if not pipelines or any(settings.derives for settings in pipelines):
        pool.event_kernel()
    threadpool_limits(1)

"""The program for each family of models."""

from collections.abc import Callable

from thalweg.schemas.config.pipelines import Family
from thalweg.workers.engine.core.program import Context, Program
from thalweg.workers.engine.programs.acquire.program import AcquisitionProgram
from thalweg.workers.engine.programs.predict.program import TreeProgram
from thalweg.workers.engine.programs.spend.program import BudgetProgram

PROGRAMS: dict[Family, Callable[[Context], Program]] = {
    "tree": TreeProgram,
    "none": TreeProgram,
    "ufodt": AcquisitionProgram,
    "bandit": BudgetProgram,
}

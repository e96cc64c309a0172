"""What a budget pipeline was asked, what it granted with which chances, and what came of it."""

from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from thalweg.models.bandits.campaign.contexts import ContextLimits
from thalweg.models.bandits.campaign.policy import CampaignPolicy
from thalweg.models.core.values.reading import InputError
from thalweg.schemas.budget import BudgetCommand, Decision
from thalweg.workers.engine.core.inputs import Input
from thalweg.workers.engine.engine import Engine
from thalweg.workers.engine.programs.spend.decisions import Grant
from thalweg.workers.engine.programs.spend.program import BudgetProgram
from thalweg.workers.engine.programs.spend.reading import read_context


class Report(NamedTuple):
    delay: int
    reward: float | None
    cost: int | None
    declined: bool


@dataclass(slots=True)
class Logged:
    """A request. Its cost is in millionths, and is the reservation until another is reported."""

    record: Input
    now: int
    status: str
    arm: str | None = None
    sequenced_at: int = 0
    chances: dict[str, float] = field(default_factory=dict)  # of the arms that had one
    rows: tuple[int, ...] = ()
    reports: list[Report] = field(default_factory=list)
    reward: float = 0.0
    cost: int = 0
    paced: bool = False


class ShardLog:
    """It listens to an engine as that replays a shard."""

    def __init__(self, engine: Engine) -> None:
        assert isinstance(engine.program, BudgetProgram)
        self.program, self.engine = engine.program, engine
        self.start = {name: data or b"" for name, data in engine.save(everything=True).items()}
        self.requests: list[Logged] = []
        # In order: those requests, commands, longer waits, and the outcomes of earlier decisions.
        self.events: list[tuple[int, Logged | BudgetCommand | dict[str, int] | Input]] = []
        self._granted: dict[str, Logged] = {}
        self._paced = self.program.counts()["paced"]
        self.program.witness = self._note

    def _note(self, role: str, what: Any) -> None:
        now = self.program.now
        if role == "requests":
            self._note_request(now, *what)
        elif role in ("control", "slack"):
            self.events.append((now, what))
        elif (logged := self._granted.get(what[0].name)) is None:
            self.events.append((now, what[0]))
        else:
            report = Report(now - logged.now, *what[1:])
            logged.reports.append(report)
            logged.reward = logged.reward if report.reward is None else report.reward
            logged.cost = logged.cost if report.cost is None else report.cost

    def _note_request(self, now: int, record: Input, decision: Decision, grant: Grant | None) -> None:
        logged = Logged(record, now, decision.status, decision.arm, self.engine.context.sequenced_at)
        if grant is not None:
            policy = self.program.accounts.by_key[record.key].policy
            logged.chances, logged.cost = {grant.arm: 1.0}, grant.reserved
            if isinstance(policy, CampaignPolicy) and grant.pull is not None:
                logged.chances, logged.rows = policy.chances(), grant.pull.rows
            self._granted[record.name] = logged
        elif decision.status == "wait" and (paced := self.program.counts()["paced"]) > self._paced:
            self._paced, logged.paced = paced, True
            if isinstance(policy := self.program.accounts.by_key[record.key].policy, CampaignPolicy):
                context = read_context(record.event.context, [])
                limits = ContextLimits(
                    declared=self.engine.settings.feature_types, strict=self.engine.settings.strict_values
                )
                with suppress(InputError):
                    logged.rows = tuple(policy.contexts.peek(context, limits))
        self.requests.append(logged)
        self.events.append((now, logged))

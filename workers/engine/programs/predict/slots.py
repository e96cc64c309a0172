"""Which models a shard runs for each of its keys: the one that serves, and its challengers."""

from typing import Any, Self

import msgspec
from msgspec.structs import replace

from thalweg.models.registry import learners_for
from thalweg.schemas.config.kinds import WATCH
from thalweg.schemas.config.parameters import learner_parameters
from thalweg.schemas.config.settings import MAIN, RETIRING, EngineSettings, TaskName
from thalweg.workers.engine.programs.predict.trial import Trial


class Design(msgspec.Struct, frozen=True):
    """What a learner is built from. `params` has only those that were given."""

    model: str
    params: dict[str, Any]
    task: TaskName = "classification"

    def matches(self, other: "Design") -> bool:
        """Spelling out a default changes nothing."""
        kind = learners_for(self.task).get(self.model)
        defaults = kind.defaults if kind else {}
        return self.model == other.model and {**defaults, **self.params} == {**defaults, **other.params}

    def __str__(self) -> str:
        params = ", ".join(
            f"{name} = {msgspec.json.encode(value).decode()}" for name, value in self.params.items()
        )
        return f"{self.model} ({params})" if params else self.model


class Slot(msgspec.Struct, frozen=True):
    """Its number stays with its learners for life, whereas its name is the configuration's for its design."""

    number: int
    name: str
    design: Design
    artifact: str | None = None  # the embedding in front of the learner, or the student in its place

    @property
    def is_shadow(self) -> bool:
        """An uploaded artifact goes by its own name until it is promoted."""
        return self.name == self.artifact

    def __str__(self) -> str:
        return f"{self.name}: {self.design}" + (f" with artifact {self.artifact}" if self.artifact else "")


def configured_designs(settings: EngineSettings) -> dict[str, Design]:
    main = Design(
        settings.model, {} if settings.kind is WATCH else learner_parameters(settings), settings.task
    )
    challengers = settings.challengers.items()
    return {MAIN: main} | {
        name: Design(item.model or settings.model, item.params, settings.task) for name, item in challengers
    }


class Slots(msgspec.Struct):
    """Every model of the configuration runs, and one of them serves.

    The exception is a serving model that has left the configuration, which stays until it is replaced.
    """

    serving: Slot
    main: Design  # as last configured
    challengers: list[Slot] = []
    trials: dict[int, Trial] = {}  # by the challengers' numbers
    successor: str | None = None  # the challenger that takes over as soon as it is no worse
    last_number: int = 0  # of slots and trials alike

    @classmethod
    def start(cls, settings: EngineSettings) -> Self:
        main = configured_designs(settings)[MAIN]
        slots = cls(Slot(0, MAIN, main), main)
        slots.configure(settings, now=0)
        return slots

    @property
    def all(self) -> list[Slot]:
        return [self.serving, *self.challengers]

    @property
    def shadow(self) -> Slot | None:
        return next((slot for slot in self.challengers if slot.is_shadow), None)

    def challenger(self, name: str | None) -> Slot | None:
        return next((slot for slot in self.challengers if slot.name == name), None)

    def configure(self, settings: EngineSettings, now: int) -> None:
        was_called, designs = self.serving.name, configured_designs(settings)
        self._follow(designs, now)
        if was_called == RETIRING != self.serving.name:  # The change has been taken back.
            self.successor = None
        elif self.serving.name == RETIRING != was_called:  # What served has been changed, or removed.
            self.successor = was_called
        elif not designs[MAIN].matches(self.main) and not designs[MAIN].matches(self.serving.design):
            self.successor = MAIN
        if self.successor is not None and self.successor not in designs:
            self.successor = MAIN
        if self.successor == self.serving.name:
            self.successor = None
        self.main = designs[MAIN]

    def set_shadow(self, artifact: str | None, now: int) -> None:
        """The learner behind an embedding is of the design that serves, or is about to."""
        self.challengers = [slot for slot in self.challengers if not slot.is_shadow]
        if artifact is not None:
            design = (self.challenger(self.successor) or self.serving).design
            self.challengers.append(Slot(self._new_number(), artifact, design, artifact))
        self._start_trials(now)

    def promote(self, slot: Slot, settings: EngineSettings, now: int) -> None:
        """What served goes on as a challenger, if it is configured. An artifact replaces a slot instead."""
        others, is_shadow = [other for other in self.all if other is not slot], slot.is_shadow
        if is_shadow and (alike := [other for other in others if other.design.matches(slot.design)]):
            others.remove(alike[0])
            slot = replace(slot, name=alike[0].name)
        self._restart([slot, *others], settings, now)
        if not is_shadow or self.successor == self.serving.name:
            self.successor = None

    def roll_back(self, earlier: list[Slot], settings: EngineSettings, now: int) -> None:
        """`earlier` is `all` at a checkpoint. The shadow starts anew, as it has learned what is to go."""
        shadow = self.shadow
        if earlier[0].number != self.serving.number:  # What is undone must not come back by itself.
            self.successor = None
        self._restart([slot for slot in earlier if not slot.is_shadow], settings, now)
        if self.successor == self.serving.name:
            self.successor = None
        self.set_shadow(shadow.artifact if shadow else None, now)

    def _restart(self, slots: list[Slot], settings: EngineSettings, now: int) -> None:
        """The first is to serve, so no comparison holds any longer."""
        self.serving, self.challengers, self.trials = slots[0], slots[1:], {}
        self._follow(configured_designs(settings), now)

    def _follow(self, designs: dict[str, Design], now: int) -> None:
        """Give each configured name a slot. Challengers that are left over go."""
        shadow = self.shadow
        # A slot keeps its name for as long as the configuration means the same design by it.
        named = {s.name: s for s in self.all if s.name in designs and s.design.matches(designs[s.name])}
        spare = [slot for slot in self.all if slot is not shadow and slot not in named.values()]
        for name, design in designs.items():
            if name not in named:  # It takes over what a model of its design has learned under another name.
                alike = [slot for slot in spare if slot.design.matches(design)]
                slot = spare.pop(spare.index(alike[0])) if alike else Slot(self._new_number(), name, design)
                named[name] = replace(slot, name=name)
        by_number = {named[name].number: named[name] for name in designs}
        self.serving = by_number.pop(self.serving.number, replace(self.serving, name=RETIRING))
        self.challengers = [*by_number.values(), *([shadow] if shadow else [])]
        self._start_trials(now)

    def _start_trials(self, now: int) -> None:
        self.trials = {
            slot.number: self.trials.get(slot.number) or Trial(self._new_number(), now)
            for slot in self.challengers
        }

    def _new_number(self) -> int:
        self.last_number += 1
        return self.last_number

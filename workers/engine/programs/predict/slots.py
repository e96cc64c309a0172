"""Which models a shard runs for each of its keys: the one that serves, and its challengers."""

from typing import Any, Self

import msgspec
from msgspec.structs import replace

from thalweg.models.registry import LEARNERS
from thalweg.schemas.config.kinds import WATCH
from thalweg.schemas.config.parameters import learner_parameters
from thalweg.schemas.config.settings import MAIN, RETIRING, EngineSettings
from thalweg.workers.engine.programs.predict.trial import Trial


class Design(msgspec.Struct, frozen=True):
    """What a learner is built from. `params` has only those that were given."""

    model: str
    params: dict[str, Any]

    def matches(self, other: "Design") -> bool:
        """Spelling out a default changes nothing."""
        defaults = LEARNERS[self.model].defaults if self.model in LEARNERS else {}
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


def configured_designs(settings: EngineSettings) -> dict[str, Design]:
    main = Design(settings.model, {} if settings.kind is WATCH else learner_parameters(settings))
    challengers = settings.challengers.items()
    return {MAIN: main} | {
        name: Design(item.model or settings.model, item.params) for name, item in challengers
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
        served_as, designs = self.serving.name, configured_designs(settings)
        self._arrange(designs, now)
        if not designs[MAIN].matches(self.main):
            self.successor = MAIN
        elif self.serving.name == RETIRING != served_as:
            self.successor = served_as if served_as in designs else MAIN
        elif self.successor not in (None, *designs):
            self.successor = MAIN
        if self.challenger(self.successor) is None:
            self.successor = None
        self.main = designs[MAIN]

    def set_shadow(self, artifact: str | None, now: int) -> None:
        """The learner behind an embedding is of the design that serves, or is about to."""
        self.challengers = [slot for slot in self.challengers if not slot.is_shadow]
        if artifact is not None:
            design = (self.challenger(self.successor) or self.serving).design
            self.challengers.append(Slot(self._new_number(), artifact, design, artifact))
        self._start_trials(now)

    def serve(self, slot: Slot, settings: EngineSettings, now: int) -> None:
        """The model that served goes on as a challenger if the configuration has it. Trials start anew."""
        others = [other for other in self.all if other.number != slot.number]
        self.serving, self.challengers, self.trials = slot, others, {}
        self._arrange(configured_designs(settings), now)
        if not slot.is_shadow or self.challenger(self.successor) is None:
            self.successor = None

    def _arrange(self, designs: dict[str, Design], now: int) -> None:
        """Give each design a slot, one that has it already if there is such a one."""
        shadow, names = self.shadow, {slot.name for slot in self.all}
        free = [slot for slot in self.all if slot is not shadow]
        found = {}
        for name in sorted(designs, key=lambda name: (name != MAIN, name not in names)):
            fitting = [slot for slot in free if slot.design.matches(designs[name])]
            if self.serving in fitting and (name == MAIN or self.serving.artifact):
                slot = self.serving
            else:
                fitting.sort(key=lambda slot: slot.name != name)
                slot = fitting[0] if fitting else Slot(self._new_number(), name, designs[name])
            free = [other for other in free if other is not slot]
            found[name] = replace(slot, name=name)
        by_number = {found[name].number: found[name] for name in designs}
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

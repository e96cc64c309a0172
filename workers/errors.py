"""Why a command or a worker stops."""


class UsageError(Exception):
    """A mistake of the user's. The message gives the cause, the place and a remedy."""


class SetupError(Exception):
    """The cluster and the configuration do not fit. The message gives the cause and a remedy."""


class WorkerError(Exception):
    """Going on would lose or corrupt something. The message gives the cause and a remedy."""


class LostStateError(WorkerError):
    """A shard cannot be rebuilt from what Kafka holds."""

    REMEDY = (
        "Stop the workers and run `thalweg restore`, or give the pipeline a new name to start afresh. "
        "If a whole snapshot is left, `thalweg backup` can still save it"
    )

    def __init__(self, problem: str) -> None:
        super().__init__(f"{problem}. {self.REMEDY}")
        self.problem = problem


class RemediableError(SetupError):
    """Keeps the cause and the remedy apart, for `thalweg check`."""

    def __init__(self, problem: str, remedy: str) -> None:
        super().__init__(f"{problem}. {remedy}")
        self.problem, self.remedy = problem, remedy


class NoAnswerError(WorkerError):
    """The brokers have not answered for a while, and may yet."""

"""Why a worker or a producer stops."""


class SetupError(Exception):
    """The cluster and the configuration do not fit. The message gives the cause and a remedy."""


class WorkerError(Exception):
    """Going on would lose or corrupt something. The message gives the cause and a remedy."""

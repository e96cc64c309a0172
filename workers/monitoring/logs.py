"""A worker's log, on standard error."""

import logging

_QUIET_SECONDS = 30


class _ClientNoise(logging.Filter):
    """While a broker is down, the clients repeat the same few complaints many times a second."""

    def __init__(self) -> None:
        super().__init__()
        self._shown_at: dict[tuple[str, int], float] = {}

    def filter(self, record: logging.LogRecord) -> bool:
        if record.name == "thalweg":
            return True
        # librdkafka calls the gapless guarantee experimental at every start.
        if record.name == "librdkafka" and record.getMessage().startswith("CONFWARN"):
            return False
        place = (record.name, record.lineno)
        if record.created < self._shown_at.get(place, 0) + _QUIET_SECONDS:
            return False
        self._shown_at[place] = record.created
        return True


def configure_logging() -> None:
    handler = logging.StreamHandler()
    handler.addFilter(_ClientNoise())
    logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s", handlers=[handler])
    logging.getLogger("thalweg").setLevel(logging.INFO)
    # Faust narrates its services under the name of the module that subclasses them.
    logging.getLogger("thalweg.workers").setLevel(logging.WARNING)

"""How many copies a new topic gets."""

from collections.abc import Mapping

_ENOUGH_COPIES = 3


def choose_replication(
    configured: int | None, brokers: int, defaults: Mapping[str, str]
) -> tuple[int, dict[str, str]]:
    """Return the replication factor, or -1 for the brokers' own, and the topic settings that go with it.

    `defaults` are the brokers' settings, and are empty if the account may not read them.
    """
    # Kafka's own default is one copy on a cluster of any size, and one lost disk would lose the models.
    usual = int(defaults.get("default.replication.factor", 1))
    in_sync = int(defaults.get("min.insync.replicas", 1))
    factor = configured or max(usual, min(brokers, max(_ENOUGH_COPIES, in_sync + 1)))
    if configured is None and factor == 1:
        return -1, {}  # Behind a proxy, a whole cluster can look like one broker.
    # With 1, a write can be confirmed while only the leader has it.
    return factor, {"min.insync.replicas": "2"} if factor >= _ENOUGH_COPIES and in_sync < 2 else {}

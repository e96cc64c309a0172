"""Clusters of several brokers, as the brokers would describe them."""

import pytest

from thalweg.workers.kafka.admin import topic_rules
from thalweg.workers.kafka.admin.inspection import Copies, Found
from thalweg.workers.kafka.admin.topics import Wanted, choose_replication

TWO_IN_SYNC = {"min.insync.replicas": "2"}


def defaults(factor, in_sync):
    return {"default.replication.factor": str(factor), "min.insync.replicas": str(in_sync)}


@pytest.mark.parametrize(
    ("configured", "brokers", "settings", "expected"),
    [
        (None, 1, defaults(1, 1), (-1, {})),
        (None, 1, {}, (-1, {})),
        (None, 2, defaults(1, 1), (2, {})),
        (None, 3, defaults(1, 1), (3, TWO_IN_SYNC)),
        (None, 3, defaults(1, 2), (3, {})),
        (None, 12, {}, (3, TWO_IN_SYNC)),
        (None, 12, defaults(5, 2), (5, {})),
        (None, 12, defaults(1, 3), (4, {})),
        (None, 2, defaults(3, 2), (3, {})),
        (1, 3, defaults(3, 1), (1, {})),
        (3, 3, {}, (3, TWO_IN_SYNC)),
    ],
)
def test_new_topics_get_copies_to_suit_the_cluster(configured, brokers, settings, expected):
    assert choose_replication(configured, brokers, settings) == expected


@pytest.mark.parametrize(
    ("copies", "settings", "level", "words"),
    [
        (Copies(3, 3, True), TWO_IN_SYNC, None, None),
        (Copies(3, 2, True), {}, None, None),
        (Copies(3, 0, False), TWO_IN_SYNC, "error", "no leader"),
        (Copies(3, 1, True), TWO_IN_SYNC, "error", "takes no writes"),
        (Copies(1, 1, True), {}, "warning", "replication factor 1 on 3 brokers"),
        (Copies(2, 2, True), TWO_IN_SYNC, "warning", "writes stop"),
        (Copies(3, 3, True), {"min.insync.replicas": "1"}, "warning", "only one broker has it"),
        (Copies(3, 3, True), {"unclean.leader.election.enable": "true"}, "warning", "unclean"),
    ],
)
def test_check_judges_the_copies_of_a_topic(copies, settings, level, words):
    journal = Wanted("p.journal", "journal", 1, {}, frozenset({"READ", "WRITE"}))
    found = list(topic_rules.replication(journal, Found([copies], None, settings), brokers=3))
    assert [(item.level, words in item.problem) for item in found] == ([(level, True)] if level else [])

from thalweg.workers.kafka.group.assignment import Job, Offer, assign
from thalweg.workers.kafka.group.claims import Claim


def jobs(name, shards=1):
    learners = [Job((f"{name}.journal", f"{name}.snapshots"), shard) for shard in range(shards)]
    return [Job((f"{name}.features", f"{name}.labels"), None), *learners]


def partitions_of(topic):
    return set(range(4 if topic.endswith("features") else 3))


def shards_of(partitions):
    return {(topic, number) for topic, number in partitions if topic.endswith("journal")}


def test_inputs_stay_together_and_a_shard_stays_with_its_snapshots():
    assigned = assign({member: Offer(jobs("a", 6), []) for member in "xyz"}, partitions_of)
    inputs = [sum("features" in topic or "labels" in topic for topic, _ in own) for own in assigned.values()]
    assert sorted(inputs) == [0, 0, 7]
    for own in assigned.values():
        assert len(shards_of(own)) == 2
        assert all(("a.snapshots", number) in own for _, number in shards_of(own))


def test_small_pipelines_are_spread():
    everything = [job for name in "abcd" for job in jobs(name)]
    assigned = assign({member: Offer(everything, []) for member in "xy"}, partitions_of)
    assert [len(shards_of(own)) for own in assigned.values()] == [2, 2]


def test_a_new_worker_moves_only_its_own_share():
    before = assign({member: Offer(jobs("a", 6), []) for member in "yz"}, partitions_of)
    after = assign({member: Offer(jobs("a", 6), before.get(member, [])) for member in "xyz"}, partitions_of)
    assert all(shards_of(after[member]) < shards_of(before[member]) for member in "yz")
    assert len(shards_of(after["x"])) == 2


def test_a_worker_gets_only_pipelines_that_it_knows():
    assigned = assign({"x": Offer(jobs("a", 3), []), "y": Offer(jobs("b"), [])}, partitions_of)
    assert [{topic[0] for topic, _ in own} for own in assigned.values()] == [{"a"}, {"b"}]
    assert sum(map(len, assigned.values())) == 7 + 6 + 7 + 2


def test_a_sequencer_stays_beside_a_shard_that_stays_and_follows_one_that_moves():
    everything = [job for name in "abcd" for job in jobs(name)]
    claims = [Claim(name, f"{name}.journal", [f"{name}.features", f"{name}.labels"], {}) for name in "abcd"]
    before = assign({"y": Offer(everything, [], claims)}, partitions_of)
    after = assign(
        {member: Offer(everything, before.get(member, []), claims) for member in "xy"}, partitions_of
    )
    assert [{topic[0] for topic, _ in after[member]} for member in "yx"] == [{"a", "b"}, {"c", "d"}]

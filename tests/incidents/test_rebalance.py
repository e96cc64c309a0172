"""What a worker keeps while others come and go."""

import re

from tests.incidents.scenes import SHARDED, assert_learned_once, predicted_ids, work_off


def test_a_shard_that_stays_is_not_loaded_again_and_one_that_was_away_is(deployment):
    deployment.configure(**SHARDED)
    first = deployment.start_worker()
    work_off(deployment, 0, 48)
    second = deployment.start_worker()
    work_off(deployment, 48, 96)
    second.stop()
    work_off(deployment, 96, 144)
    first.stop()
    (moved,) = set(re.findall(r"shard (\d): serving", second.log))
    starts = re.findall(r"shard (\d): (serving|kept)", first.log)
    assert [how for shard, how in starts if shard == moved] == ["serving", "serving"]
    assert [how for shard, how in starts if shard != moved] == ["serving", "kept", "kept"]
    assert_learned_once(deployment, 144, shards=2)
    assert (predicted_ids(deployment), deployment.count("predictions")) == (list(range(144)), 144)

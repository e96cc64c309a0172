import random
from collections import deque

from thalweg.workers.engine.core.rows import Counters
from thalweg.workers.engine.waiting import closed_ids
from thalweg.workers.engine.waiting.closed_ids import ClosedIds

WAIT = 450


def test_it_behaves_like_a_list_of_the_latest_entries(monkeypatch):
    monkeypatch.setattr(closed_ids, "_SEGMENT_IDS", 50)
    generator = random.Random(0)
    counters, reference, stored = Counters(), deque(), {}
    ids, now, limit, premature = ClosedIds(counters), 0, 300, 0
    ids.configure(limit, WAIT)
    for step in range(5000):
        now += generator.randrange(4)
        if step == 4000:
            ids.configure(limit := 5, WAIT)
        name = f"é{generator.randrange(600)}"
        entry = (now, generator.randrange(2**45), generator.random() < 0.5)
        ids.add(name, *entry)
        reference.append((name, entry))
        while len(reference) > limit:
            premature += now < reference.popleft()[1][0] + WAIT
        if step % 37 == 0:
            parts = {}
            saved = ids.save(parts, everything=False)
            stored = {name: stored[name] if data is None else data for name, data in parts.items()}
            ids = ClosedIds(counters)
            ids.configure(limit, WAIT)
            ids.restore(saved, stored)
        if step % 101 == 0:
            assert ids.among([f"é{n}" for n in range(600)]) == set(dict(reference))
        wanted = f"é{generator.randrange(600)}"
        assert ids.find(wanted) == dict(reference).get(wanted)
    ids.flush()
    assert 1500 < counters.ids_forgotten == premature < 4500
    assert len(stored) <= 2

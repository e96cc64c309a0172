import random
from collections import deque

from thalweg.workers.engine import closed_ids
from thalweg.workers.engine.closed_ids import ClosedIds


def test_it_behaves_like_a_list_of_the_latest_entries(monkeypatch):
    monkeypatch.setattr(closed_ids, "_SEGMENT_IDS", 50)
    generator = random.Random(0)
    ids, reference, stored = ClosedIds(), deque(), {}
    for now in range(5000):
        name, entry = (
            f"é{generator.randrange(600)}",
            (now, generator.randrange(2**45), generator.random() < 0.5),
        )
        ids.add(name, *entry)
        reference.append((name, entry))
        while ids.count > (300 if now < 4000 else 5):
            assert ids.forget_oldest() == reference.popleft()[1][0]
        if now % 37 == 0:
            parts = {}
            saved = ids.save(parts, everything=False)
            stored = {name: stored[name] if data is None else data for name, data in parts.items()}
            ids = ClosedIds()
            ids.restore(saved, stored)
        wanted = f"é{generator.randrange(600)}"
        assert ids.find(wanted) == dict(reference).get(wanted)
    assert len(stored) <= 2

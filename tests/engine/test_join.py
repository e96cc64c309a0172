from tests.support.feed import FEATURES, LABELS, Feed


def learned(feed):
    return sorted(label for label, _ in feed.engine.scores().confusion.elements())


def test_each_label_is_learned_once_in_whatever_order_it_comes():
    feed = Feed(label_wait="1h")
    for row_id in "ABC":
        feed.features(row_id)
    feed.label("B", "b")
    feed.label("D", "d")
    feed.features("D")
    feed.label("A", "a")
    feed.label("A", "a")
    feed.wait(3600)
    feed.label("C", "c")

    assert learned(feed) == ["a", "b", "d"]
    counters = feed.counters
    assert (counters.labels_early, counters.labels_repeated) == (1, 1)
    assert (counters.labels_late, counters.rows_expired) == (1, 1)
    assert feed.predictions[-1].probabilities == {"b": 1.0}


def test_labels_read_far_ahead_inform_nothing_until_their_rows_are_predicted():
    feed = Feed()
    for n in range(50):
        feed.label(n, f"class {n}")
    for n in range(50):
        feed.features(n)

    assert [len(prediction.probabilities) for prediction in feed.predictions] == list(range(50))
    scores = feed.engine.scores()
    assert (scores.labelled, scores.accuracy, scores.majority_hits, scores.no_change_hits) == (50, 0, 0, 0)


def test_a_carried_label_is_learned_after_the_prediction():
    feed = Feed()
    feed.features("first", label="x")
    feed.features("second")
    feed.label("first", "y")
    assert [prediction.label for prediction in feed.predictions] == [None, "x"]
    assert (learned(feed), feed.counters.labels_repeated) == (["x"], 1)


def test_a_prediction_is_scored_as_it_was_served():
    feed = Feed()
    feed.features(0, label="old")
    feed.features("slow")
    for n in range(1, 6):
        feed.features(n, label="new")
    before = feed.engine.scores()
    feed.label("slow", "new")
    after = feed.engine.scores()

    assert after.confusion - before.confusion == {("new", "old"): 1}
    assert (after.majority_hits, after.no_change_hits) == (before.majority_hits, before.no_change_hits)


def test_an_id_is_a_repeat_within_the_wait_and_a_new_row_after_it():
    feed = Feed(label_wait="10s")
    feed.features("r")
    feed.features("r")
    feed.wait(9)
    feed.label("r", "x")
    feed.features("r")
    assert (len(feed.predictions), feed.counters.rows_repeated) == (1, 2)
    feed.wait(1)
    feed.features("r")
    feed.label("r", "y")
    assert (len(feed.predictions), learned(feed)) == (2, ["x", "y"])


def test_a_label_just_inside_the_wait_is_learned():
    feed = Feed(label_wait="10s")
    feed.features("r")
    feed.wait(9.999)
    feed.label("r", "x")
    assert learned(feed) == ["x"]


def test_the_default_label_is_learned_when_the_wait_ends():
    feed = Feed(label_wait="1m", default_label=False)
    feed.features("r")
    feed.wait(60)
    feed.wait(100_000)
    feed.label("r", True)
    assert (learned(feed), feed.counters.rows_defaulted, feed.counters.labels_late) == (["false"], 1, 1)


def test_a_label_without_a_row_is_given_up():
    feed = Feed(label_wait="1m")
    feed.label("r", "x")
    feed.wait(60)
    feed.features("r")
    assert (learned(feed), feed.counters.labels_unmatched, feed.engine.pending) == ([], 1, 1)


def test_past_max_pending_the_oldest_go():
    feed = Feed(max_pending=2)
    for n in range(3):
        feed.features(n)
        feed.label(f"early {n}", "e")
    for n in range(3):
        feed.label(n, f"l{n}")
    counters = feed.counters
    assert learned(feed) == ["l1", "l2"]
    assert (counters.rows_overflowed, counters.labels_late, counters.labels_overflowed) == (1, 1, 1)


def test_wide_rows_are_limited_by_their_size_too():
    feed = Feed(max_pending_megabytes=1, drift="off")
    feed.features("wide", {f"f{n}": 1 for n in range(5000)})
    for n in range(100):
        feed.features(n, {"f0": n})
    assert (feed.engine.pending, feed.counters.rows_overflowed) == (25, 76)


def test_ids_forgotten_early_are_counted():
    feed = Feed(max_remembered_ids=2)
    for n in range(5):
        feed.features(n, label="x")
    assert feed.counters.ids_forgotten == 3


def test_a_record_delivered_again_changes_nothing():
    feed = Feed()
    records = [
        feed.record(FEATURES, {"id": "r", "features": {}}),
        feed.record(LABELS, {"id": "r", "label": 1}),
        feed.record(LABELS, b"{bad"),
    ]
    feed.apply(records)
    feed.apply(records)
    assert (len(feed.predictions), len(feed.dead_letters), learned(feed)) == (1, 1, ["1"])
    assert (feed.counters.records_redelivered, feed.counters.labels_repeated) == (3, 0)


def test_ids_and_labels_are_text():
    feed = Feed()
    for n, label in enumerate([1, 1.0, "1", 0, False, "late", 2.5]):
        feed.features(n)
        feed.label(str(n), label)
    assert learned(feed) == ["0", "1", "1", "1", "2.5", "false", "late"]


def test_each_key_has_its_own_model_and_its_own_ids():
    feed = Feed(key_field="site")
    feed.features("r", site="north")
    feed.features("r", {"site": "south", "a": 1})
    feed.label("r", "cold", site="north")
    feed.send(LABELS, {"id": "r", "label": "warm"}, key=b"south")
    feed.features("next", site="north")
    feed.features("next", site="south")
    feed.label("next", "lost")

    assert [(p.key, p.label) for p in feed.predictions[2:]] == [("north", "cold"), ("south", "warm")]
    assert [(letter.reason, letter.id) for letter in feed.dead_letters] == [("missing_key", "next")]

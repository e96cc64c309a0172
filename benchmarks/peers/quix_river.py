"""The same worker in Quix Streams: its state store for the join, and River's Hoeffding tree for each site.

Usage: quix_river.py BROKERS INPUT_PREFIX NAME ROWS. It prints the rows learned and ends after ROWS.
"""

import sys
from collections import defaultdict

from quixstreams import Application, State
from river import tree

brokers, inputs, name, rows = sys.argv[1:]
app = Application(
    brokers,
    consumer_group=name,
    auto_offset_reset="earliest",
    commit_interval=10,  # as Thalweg's snapshots
    producer_extra_config={"linger.ms": 5, "compression.type": "lz4"},
    consumer_extra_config={"fetch.queue.backoff.ms": 10},
    state_dir=name,
    loglevel="ERROR",
)
models = defaultdict(tree.HoeffdingTreeClassifier)  # They are never saved, which favours this worker.
learned = 0


def handle(event: dict, state: State) -> dict | None:
    """State is kept by Kafka key, which is the id. On a backlog either half of a row may come first."""
    global learned
    prediction, model = None, models[event.get("site")]
    if "features" in event:
        probabilities = model.predict_proba_one(event["features"])
        label = max(probabilities, key=probabilities.get, default=None)
        prediction = {"id": event["id"], "label": label, "probabilities": probabilities}
    other = state.get("pending")
    if other is None:
        state.set("pending", event)
        return prediction
    state.delete("pending")
    row = other | event
    model.learn_one(row["features"], row["label"])
    learned += 1
    if learned == int(rows):
        app.stop()
    return prediction


events = app.dataframe(app.topic(f"{inputs}.features")).concat(app.dataframe(app.topic(f"{inputs}.labels")))
predictions = events.apply(handle, stateful=True).filter(lambda prediction: prediction is not None)
predictions.to_topic(app.topic(f"{name}.predictions"))
app.run()
print(learned)

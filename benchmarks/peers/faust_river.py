"""The worker that one would write by hand: Faust agents, a table for the join, River's Hoeffding tree.

Usage: faust_river.py BROKERS INPUT_PREFIX NAME ROWS. It prints the rows learned and ends after ROWS.
"""

import os
import sys

import faust
from river import tree

brokers, inputs, name, rows = sys.argv[1:]
app = faust.App(
    name,
    broker=f"kafka://{brokers}",
    store="memory://",
    web_enabled=False,
    key_serializer="raw",
    producer_linger=0.005,  # as Thalweg's
    broker_max_poll_records=2048,
    stream_buffer_maxsize=200_000,  # a full buffer makes Faust sleep
    topic_partitions=1,
)
features_topic = app.topic(f"{inputs}.features")
labels_topic = app.topic(f"{inputs}.labels")
predictions_topic = app.topic(f"{name}.predictions")
pending = app.Table("pending", partitions=1)
model = tree.HoeffdingTreeClassifier()
learned = 0


async def join(event: dict) -> None:
    """On a backlog either half of a row may come first."""
    global learned
    other = pending.get(event["id"])
    if other is None:
        pending[event["id"]] = event
        return
    del pending[event["id"]]
    row = other | event
    model.learn_one(row["features"], row["label"])
    learned += 1
    if learned == int(rows):
        await app.producer.flush()
        print(learned, file=sys.__stdout__, flush=True)
        os._exit(0)


@app.agent(features_topic)
async def predict(events: faust.StreamT) -> None:
    async for event in events:
        probabilities = model.predict_proba_one(event["features"])
        label = max(probabilities, key=probabilities.get, default=None)
        prediction = {"id": event["id"], "label": label, "probabilities": probabilities}
        await predictions_topic.send(key=event["id"], value=prediction)
        await join(event)


@app.agent(labels_topic)
async def learn(events: faust.StreamT) -> None:
    async for event in events:
        await join(event)


sys.argv[1:] = ["worker", "--loglevel", "error"]
app.main()

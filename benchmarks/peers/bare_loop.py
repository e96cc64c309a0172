"""The floor: decode every record and write one output a row, with no model, join or state.

Usage: bare_loop.py BROKERS INPUT_PREFIX NAME ROWS. It prints the rows seen and ends after ROWS.
With ROWS 0 it is an echo worker: it takes each record as it comes, and never ends.
"""

import sys

import msgspec
from confluent_kafka import Consumer, Producer

brokers, inputs, name, rows = sys.argv[1:]
client = {"bootstrap.servers": brokers}
reading = {
    "group.id": name,
    "auto.offset.reset": "earliest",
    "fetch.wait.max.ms": 100,
    "fetch.queue.backoff.ms": 10,
}
consumer = Consumer(client | reading)
producer = Producer(client | {"enable.idempotence": True, "compression.type": "lz4", "linger.ms": 5})
consumer.subscribe([f"{inputs}.features", f"{inputs}.labels"])
decode, encode, output = msgspec.json.Decoder().decode, msgspec.json.Encoder().encode, f"{name}.predictions"
wanted, records = 2 * int(rows), 0
while not wanted or records < wanted:
    for message in consumer.consume(2048 if wanted else 1, 0.1):
        event = decode(message.value())
        records += 1
        if "features" in event:
            producer.produce(output, encode({"id": event["id"], "label": None}), event["id"])
    producer.poll(0)
    while len(producer) > 90_000:
        producer.poll(0.01)
producer.flush()
consumer.close()
print(records // 2)

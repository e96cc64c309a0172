"""Cases for sixteen models, with a provider that answers once, twice, with a null or never."""

import json
from collections import defaultdict
from decimal import Decimal
from typing import ClassVar

from tests.faults.stream import COMMANDS, REPLY_WAIT, Stream


class AcquisitionStream(Stream):
    SETTINGS: ClassVar = {
        "model": "ufodt",
        "costs": {"a": 1.5, "b": 0.25, "c": 0.1, "d": 3},
        "label_wait": REPLY_WAIT,
        "acquisition": {"answer_wait": REPLY_WAIT, "max_cost": 4, "forget_on_drift": True},
    }
    INPUTS = ("features", "answers", "labels", "control")
    OUTPUTS = ("predictions", "queries", "drift", "dead-letters")

    def __init__(self, deployment, seed, rate):
        super().__init__(deployment, seed, rate)
        self._consumer = self._reader("predictions", "queries")
        self._answered_in_time, self._labelled_in_time, self._seen = set(), set(), set()

    def command(self, number):
        return {"command": COMMANDS[number % len(COMMANDS)], "name": "c"}

    def show(self):
        return self._deployment.run("model", "show")

    def check(self, replayed, malformed, recording):
        """Each prediction must list just the queries that its case published, in order, and their cost."""
        asked = defaultdict(dict)
        for query in self._deployment.events("queries"):
            asked[query["id"]][query["event_id"]] = query["feature"], Decimal(query["cost"])
        predictions = {event["id"]: event for event in self._deployment.events("predictions")}
        for case, prediction in predictions.items():
            steps = [step for _, step in sorted(asked[case].items())]
            assert prediction["read"] == [feature for feature, _ in steps]
            assert Decimal(prediction["cost"]) == sum(cost for _, cost in steps) <= 4
        live = self.show()
        counters = live["counters"]
        assert (
            counters["queries"]
            == sum(map(len, asked.values()))
            == counters["answers"] + counters["queries_timed_out"]
        )
        assert Decimal(replayed["cost"]) == sum(Decimal(event["cost"]) for event in predictions.values())
        assert (counters["rows"], live["accuracy"]) == (self.rows, replayed["accuracy"])
        assert counters["answers"] >= len(self._answered_in_time), counters
        taken = counters["labels_learned"] + counters["labels_while_frozen"]
        assert taken >= len(self._labelled_in_time), counters
        return {
            "answers in time": len(self._answered_in_time),
            "labels in time": len(self._labelled_in_time),
            "labels taken": taken,
            **{name: counters[name] for name in ("answers", "answers_null", "queries_timed_out")},
        }

    def _send_row(self):
        self._send("features", {"id": self.rows, "site": f"s{self.rows % 16}", "features": {}})

    def _react(self):
        """It answers a repeated query again, and with another value."""
        for message in self._consumer.consume(10_000, 0):
            if message.error() is None:
                event = json.loads(message.value())
                head, label = {"id": event["id"], "site": event["key"]}, int(event["id"]) % 3 == 0
                is_first = event["event_id"] not in self._seen
                self._seen.add(event["event_id"])
                if "feature" not in event:
                    self._send("labels", head | {"label": label})
                    in_time, values = self._labelled_in_time, [label]
                else:
                    true = self._random.gauss(3 * label * (event["feature"] in "ad"), 1)
                    (values,) = self._random.choices([[true], [true, true], [None], []], [30, 1, 1, 1])
                    for value in values:
                        self._send("answers", head | {"feature": event["feature"], "value": value})
                    in_time = self._answered_in_time
                if values and is_first and self._is_in_time(message):
                    in_time.add(event["event_id"])

    def _wind_up(self):
        self._consumer.close()

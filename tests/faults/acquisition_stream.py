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
        self._replied = {"answers": set(), "labels": set()}  # to these event ids
        self._passed_over = set()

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
        taken = counters["labels_learned"] + counters["labels_while_frozen"]
        sent = list(map(len, self._replied.values()))
        assert [counters["answers"], taken] == sent, (sent, counters)
        return {
            "labels sent and joined": taken,
            **{name: counters[name] for name in ("answers", "answers_null", "queries_timed_out")},
        }

    def _send_row(self):
        self._send("features", {"id": self.rows, "site": f"s{self.rows % 16}", "features": {}})

    def _react(self):
        """It replies in time or never, so every reply must count. A repeated query gets another value."""
        for message in self._consumer.consume(10_000, 0):
            if message.error() is None:
                event = json.loads(message.value())
                use = "answers" if "feature" in event else "labels"
                replies = self._replies(event) if self._is_in_time(message) else []
                if not replies or event["event_id"] in self._passed_over:
                    self._passed_over.add(event["event_id"])
                    continue
                for reply in replies:
                    self._send(use, {"id": event["id"], "site": event["key"]} | reply)
                self._replied[use].add(event["event_id"])

    def _replies(self, event):
        label = int(event["id"]) % 3 == 0
        if "feature" not in event:
            return [{"label": label}]
        true = self._random.gauss(3 * label * (event["feature"] in "ad"), 1)
        (values,) = self._random.choices([[true], [true, true], [None], []], [30, 1, 1, 1])
        return [{"feature": event["feature"], "value": value} for value in values]

    def _wind_up(self):
        self._consumer.close()

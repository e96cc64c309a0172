"""The trainer's Prometheus metrics."""

from collections.abc import Iterable

from prometheus_client import CollectorRegistry, Counter, Gauge, ProcessCollector

from thalweg.schemas.training import JobStatus

_ENDS = ("done", "failed", "interrupted")
_MODELS = {"artifact": "test_accuracy", "plain_tree": "plain_tree_test_accuracy"}


class Metrics:
    def __init__(self, pipelines: Iterable[str]) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.active = self._gauge("active", "1 if this trainer serves the pipeline, 0 if it stands by.")
        self.running = self._gauge("job_running", "1 while a job runs.")
        self.sample_rows = self._gauge("sample_rows", "The rows in the sample.")
        self.unreadable = self._counter(
            "unreadable_records", "Examples and drift events that were not valid."
        )
        self._jobs = self._counter("jobs", "Attempts at jobs, by how they ended.", "state")
        self._seconds = self._gauge("last_job_duration_seconds", "How long the last finished job took.")
        self._finished = self._gauge(
            "last_success_timestamp_seconds", "When the last artifact was published."
        )
        self._accuracy = self._gauge("test_accuracy", "On the test rows of the last finished job.", "model")
        for pipeline in pipelines:
            for metric in (self.active, self.running, self.sample_rows, self.unreadable):
                metric.labels(pipeline)
            for state in _ENDS:
                self._jobs.labels(pipeline, state)

    def note_status(self, pipeline: str, status: JobStatus) -> None:
        self.running.labels(pipeline).set(status.state not in _ENDS)
        if status.state in _ENDS:
            self._jobs.labels(pipeline, status.state).inc()
        if status.state == "done":
            self.note_result(pipeline, status)

    def note_result(self, pipeline: str, status: JobStatus) -> None:
        self._seconds.labels(pipeline).set((status.updated_at - status.started_at) / 1000)
        self._finished.labels(pipeline).set(status.updated_at / 1000)
        for model, score in _MODELS.items():
            if isinstance(accuracy := (status.result or {}).get(score), float):
                self._accuracy.labels(pipeline, model).set(accuracy)

    def _gauge(self, name: str, meaning: str, *labels: str) -> Gauge:
        return Gauge(f"thalweg_training_{name}", meaning, ["pipeline", *labels], registry=self.registry)

    def _counter(self, name: str, meaning: str, *labels: str) -> Counter:
        return Counter(f"thalweg_training_{name}", meaning, ["pipeline", *labels], registry=self.registry)

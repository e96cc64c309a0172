"""A worker's metrics: the name after `thalweg_`, the meaning and the labels. None names an id."""

from typing import NamedTuple


class Metric(NamedTuple):
    """One whose name ends in `_total` is a counter, one with buckets a histogram, and any other a gauge."""

    meaning: str
    labels: tuple[str, ...] = ()
    buckets: tuple[float, ...] = ()


def _of_shard(meaning: str, *labels: str, buckets: tuple[float, ...] = ()) -> Metric:
    return Metric(meaning, ("pipeline", "shard", *labels), buckets)


_LATENCIES = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)
_DELAYS = (0.1, 1, 5, 15, 60, 300, 900, 3600, 3 * 3600, 6 * 3600, 86_400, 7 * 86_400, 30 * 86_400)
_SCORES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 0.7, 0.8, 0.9, 0.97, 0.99, 0.999)

METRICS = {
    # The worker, as of now
    "ready": Metric("1 while the worker serves, and 0 while it starts, rebalances or cannot reach Kafka."),
    "healthy": Metric("1 if /healthz finds no problem."),
    "configuration_conflict": Metric("1 while another worker has other settings for a pipeline of this one."),
    "topics_recreated_total": Metric("Topics that were deleted and created again under this process."),
    "partition_lag_records": Metric("Records that the worker has yet to fetch.", ("topic", "partition")),
    "partition_stalled": Metric("1 if a partition has more but does not move.", ("topic", "partition")),
    "sequenced_records_total": Metric(
        "Input records that this process has put in the journal.", ("pipeline",)
    ),
    "sequencer_events_total": Metric(
        "Waits, gaps and losses that this process has met.", ("pipeline", "event")
    ),
    "schema_registry_awaited": Metric("1 while the pipeline stands still for a schema.", ("pipeline",)),
    "wait_extension_seconds": Metric(
        "By how much a wait is longer for now, because its records could not come.", ("pipeline", "wait")
    ),
    # A shard in this process, as of now
    "latency_seconds": _of_shard(
        "From an input record's timestamp until its outputs are queued; sampled.", buckets=_LATENCIES
    ),
    "label_delay_seconds": _of_shard("From a row's features to its label.", buckets=_DELAYS),
    "served_score": _of_shard(
        "The probability served for the positive class, or without one for the likeliest.", buckets=_SCORES
    ),
    "flagged_total": _of_shard("Predictions served whose label is the positive class."),
    "clock_timestamp_seconds": _of_shard("The time up to which the shard has applied its inputs."),
    "snapshot_timestamp_seconds": _of_shard("When the last snapshot was written, or else loaded."),
    "snapshot_bytes": _of_shard("The compressed size of the last snapshot."),
    "snapshot_duration_seconds": _of_shard("How long the last snapshot took."),
    "recovery_duration_seconds": _of_shard("How long it took to rebuild the shard from its snapshot."),
    "drift_timestamp_seconds": _of_shard("When the latest new drift event was raised.", "kind"),
    "drift_severity": _of_shard("The severity of the latest new drift event.", "kind"),
    "drift_impact": _of_shard(
        "The impact of the latest new input drifts, by their first feature.", "feature", "change"
    ),
    "drift_feature_score": _of_shard("The top features of the latest new input drift.", "rank", "feature"),
    # A shard, as of its last snapshot
    "rows_total": _of_shard("Rows that were predicted or watched."),
    "pending": _of_shard("Rows, cases or decisions that wait for their feedback."),
    "labels_held": _of_shard("Labels that wait for earlier rows, or for a correction."),
    "entities": _of_shard("Entities that have a history, for the windows of derived features."),
    "entity_bytes": _of_shard("The memory of the entities' histories, which max_entity_megabytes limits."),
    "keys": _of_shard("Keys that have a model or an account."),
    "join_cases_total": _of_shard("What became of rows and labels.", "case"),
    "engine_events_total": _of_shard(
        "Records that came twice, limits that were passed, promotions.", "event"
    ),
    "dead_letters_total": _of_shard("Input records that were refused.", "reason"),
    "drift_events_total": _of_shard("Drift events.", "kind"),
    "input_drifts_total": _of_shard("Input drifts: recurring, or new and of low or high impact.", "verdict"),
    "labels_scored_total": _of_shard("Predictions that have been compared with their label."),
    "hits_total": _of_shard("Right answers, of the model and of the two baselines.", "predictor"),
    "accuracy_ratio": _of_shard("Accuracy on the latest 1,000 labels or more.", "predictor"),
    "log_loss_labels_total": _of_shard("Labels whose prediction had probabilities."),
    "log_loss_total": _of_shard("The sum of all log losses, for the model and a constant.", "predictor"),
    "recent_labels": _of_shard("Labels that the recent_* scores cover: the latest 5,000 to 10,000."),
    "recent_log_loss": _of_shard("The recent mean log loss of the model and of a constant.", "predictor"),
    "recent_score": _of_shard(
        "Recent AUC, Brier score, calibration error and rates, or R2 and coverage.", "score"
    ),
    "recent_class_ratio": _of_shard(
        "Recent precision and recall of the commonest classes.", "class", "score"
    ),
    "recent_error": _of_shard(
        "A regression's recent MAE and RMSE, and its baselines'.", "predictor", "score"
    ),
    "segment_score": _of_shard("The scores of each segment, on all its labels.", "feature", "value", "score"),
    "model_version": _of_shard("The version that predictions carry."),
    "frozen": _of_shard("1 while labels are scored but not learned."),
    "tree_nodes": _of_shard("Nodes of all trees."),
    "tree_bytes": _of_shard("Memory in use by all trees."),
    "tree_restructurings": _of_shard("Tests that the present trees have replaced."),
    "shadow_labels": _of_shard("Labels on which the shadow model has been compared."),
    "shadow_accuracy_ratio": _of_shard("Accuracy on the labels that shadow_labels counts.", "model"),
    "shadow_log_loss": _of_shard("Log loss on the labels that shadow_labels counts.", "model"),
    "shadow_evidence": _of_shard("The e-value for the shadow being better; 100 is significant."),
    "serving_model": _of_shard("1, with the name and the model of what serves.", "name", "model"),
    "challenger_labels": _of_shard("Labels on which a challenger has been compared.", "challenger"),
    "challenger_accuracy_ratio": _of_shard(
        "Accuracy on the labels that challenger_labels counts.", "challenger", "model"
    ),
    "challenger_log_loss": _of_shard(
        "Log loss on the labels that challenger_labels counts.", "challenger", "model"
    ),
    "challenger_error": _of_shard(
        "A regression's errors on the labels that challenger_labels counts.", "challenger", "model", "score"
    ),
    "challenger_evidence": _of_shard(
        "The e-value for a challenger being better; 100 is significant.", "challenger"
    ),
    "acquisition_events_total": _of_shard("Queries for features, and what became of them.", "event"),
    "acquisition_open_cases": _of_shard("Cases that wait for an answer."),
    "feature_spend_total": _of_shard("The price of all queries for features."),
    "labelling_events_total": _of_shard("Label requests, and what became of them.", "event"),
    "label_budget_amount": _of_shard("Money for labels in the present period: budget, spent, left.", "part"),
    "label_spend_total": _of_shard("The price of all label requests."),
    "feature_paused": _of_shard("1 while a feature's provider counts as down.", "feature"),
    "feature_misses_total": _of_shard(
        "Queries that timed_out, or were skipped in a pause.", "feature", "cause"
    ),
    "spending_events_total": _of_shard("What became of requests and outcomes.", "event"),
    "budget_amount": _of_shard(
        "Money in the present period: budget, spent, reserved, left, over, total.", "part"
    ),
    "budget_spent_total": _of_shard("Money spent in all periods."),
    "budget_overcharged_total": _of_shard("Money charged above what was reserved."),
    "budget_uncharged": _of_shard("Money of raised costs that no budget could pay."),
    "budget_reward": _of_shard("The sum of all rewards, which may be negative."),
    "arm_pulls": _of_shard("Decisions for each present arm.", "arm"),
    "arms_paused": _of_shard("Arms that are paused for any key."),
}

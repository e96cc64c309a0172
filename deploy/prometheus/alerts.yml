groups:
  - name: thalweg-operations
    rules:
      - alert: ThalwegNoWorkerReady
        expr: absent(thalweg_ready == 1)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker is serving.
          action: Read the last lines of a worker's log, and run `thalweg check`. Inputs wait in Kafka meanwhile.
      - alert: ThalwegProcessDown
        expr: up{job=~"thalweg-.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} at {{ $labels.instance }} does not answer."
          action: Read its log for the cause and the remedy, and start it again.
      # A stopped container leaves Compose's DNS, and so has no `up` for the rule above to see.
      - alert: ThalwegPipelineUnserved
        expr: >-
          count by (pipeline) (last_over_time(thalweg_recovery_duration_seconds[6h]))
          unless count by (pipeline) (thalweg_recovery_duration_seconds)
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "No worker runs {{ $labels.pipeline }} any more."
          action: Read the log of the workers that have it in their configuration. If you removed it, this ends in six hours.
      - alert: ThalwegTrainerGone
        expr: >-
          max by (pipeline) (max_over_time(thalweg_training_active[6h])) == 1
          unless max by (pipeline) (thalweg_training_active) == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "No trainer serves {{ $labels.pipeline }} any more. The present model goes on serving."
          action: Read the trainer's log, and start it again. If you removed it, this ends in six hours.
      - alert: ThalwegWorkerUnhealthy
        expr: thalweg_healthy == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The worker at {{ $labels.instance }} is stuck, or something is wrong with its topics or brokers."
          action: Its /healthz names the cause. For a stalled partition, check the leader and look for an open transaction.
      - alert: ThalwegConfigurationConflict
        expr: thalweg_configuration_conflict == 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The worker at {{ $labels.instance }} and another have different settings for one pipeline."
          action: Its log names the settings. Give all workers of the group the same configuration.
      - alert: ThalwegClockStopped
        # The second part leaves out a worker that no longer has the shard.
        expr: >-
          count by (pipeline) (changes(thalweg_clock_timestamp_seconds[10m]) == 0
          and thalweg_clock_timestamp_seconds)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The clock of {{ $labels.pipeline }} stands still, so no wait ends."
          action: Read /healthz and the log. Look for a missing input topic, a stalled partition or a worker whose clock is wrong.
      - alert: ThalwegWaitsExtended
        expr: max by (pipeline, wait) (thalweg_wait_extension_seconds) > 60
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The {{ $labels.wait }} of {{ $labels.pipeline }} has been over a minute longer than configured for half an hour."
          action: The log gives the cause. Look for a producer that lags or has a slow clock, an open transaction, or a learner that is behind.
      - alert: ThalwegFallingBehind
        expr: time() - min by (pipeline) (thalweg_clock_timestamp_seconds) > 300
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} is over five minutes behind its inputs."
          action: If the lag keeps growing, add workers, up to one for each shard.
      - alert: ThalwegSnapshotOld
        expr: time() - min by (pipeline) (thalweg_snapshot_timestamp_seconds) > 1800
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has taken no snapshot for half an hour."
          action: Check that the snapshots topic is writable before journal_retention passes. With a snapshot_interval above 5m, raise this limit.
      - alert: ThalwegInputsLost
        # The second part sees a loss that was found at the start, before the first scrape.
        expr: >-
          increase(thalweg_sequencer_events_total{event="offsets_lost"}[1h]) > 0
          or (thalweg_sequencer_events_total{event="offsets_lost"} > 0
          unless thalweg_sequencer_events_total{event="offsets_lost"} offset 1h)
        labels: { severity: critical }
        annotations:
          summary: "Kafka deleted inputs of {{ $labels.pipeline }} before they were read."
          action: The log names the offsets. Lengthen that topic's retention, and send them again if you can.
      - alert: ThalwegInputsSkipped
        expr: >-
          increase(thalweg_sequencer_events_total{event="offsets_skipped"}[1h]) > 0
          or (thalweg_sequencer_events_total{event="offsets_skipped"} > 0
          unless thalweg_sequencer_events_total{event="offsets_skipped"} offset 1h)
        labels: { severity: critical }
        annotations:
          summary: "Someone moved the group's offsets past unread inputs of {{ $labels.pipeline }}."
          action: The log names the offsets. If that was a mistake, send those records again.
      - alert: ThalwegInputsRecreated
        expr: >-
          increase(thalweg_sequencer_events_total{event="inputs_recreated"}[1h]) > 0
          or (thalweg_sequencer_events_total{event="inputs_recreated"} > 0
          unless thalweg_sequencer_events_total{event="inputs_recreated"} offset 1h)
        labels: { severity: critical }
        annotations:
          summary: "An input topic of {{ $labels.pipeline }} was deleted and created again."
          action: The new topic is read from its start. Send again what the old one held unread, if you can.
      - alert: ThalwegTopicRecreated
        expr: increase(thalweg_topics_recreated_total[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: "A topic was deleted and created again under the worker at {{ $labels.instance }}."
          action: The log names it. Run `thalweg check`, which also loads the snapshots, and take a backup.
      - alert: ThalwegSchemaRegistryAwaited
        expr: thalweg_schema_registry_awaited == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.pipeline }} stands still until the Schema Registry answers."
          action: The log has the registry's error. Restore it or the account; the pipeline then goes on by itself.
      - alert: ThalwegDeadLetters
        expr: >-
          sum by (pipeline) (rate(thalweg_dead_letters_total[10m]))
          > 0.01 * sum by (pipeline) (rate(thalweg_sequenced_records_total[10m]))
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} refuses over 1% of its inputs."
          action: See why with `thalweg dead-letters list`, fix the producer or the settings, then resend them.
      - alert: ThalwegWaitingRoomFull
        expr: >-
          sum by (pipeline) (increase(thalweg_join_cases_total{case=~".*_overflowed"}[10m])) > 0
          or sum by (pipeline) (increase(thalweg_acquisition_events_total{event="cases_overflowed"}[10m])) > 0
          or sum by (pipeline) (increase(thalweg_spending_events_total{event="requests_overflowed"}[10m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has more waiting for feedback than it may hold."
          action: Raise max_pending and max_pending_megabytes, or shorten the wait.

  - name: thalweg-models
    rules:
      - alert: ThalwegLabelsStopped
        expr: >-
          sum by (pipeline) (increase(thalweg_labels_scored_total[6h])) == 0
          and sum by (pipeline) (increase(thalweg_rows_total[6h])) > 0
        for: 6h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} predicts, but no label has joined for hours."
          action: Check the producer of labels, that their ids match, and that label_wait is long enough.
      - record: thalweg:rows_defaulted:increase1h
        expr: sum by (pipeline) (increase(thalweg_join_cases_total{case="rows_defaulted"}[1h]))
      # A default label is learned too, but nobody has sent it.
      - record: thalweg:labels_joined:increase1h
        expr: >-
          clamp_min(sum by (pipeline) (increase(thalweg_join_cases_total{case=~"labels_learned|labels_while_frozen"}[1h]))
          - thalweg:rows_defaulted:increase1h, 0)
      - record: thalweg:labels_sent:increase1h
        expr: >-
          thalweg:labels_joined:increase1h
          + sum by (pipeline) (increase(thalweg_join_cases_total{case=~"labels_late|labels_unmatched"}[1h]))
      - alert: ThalwegLabelsUnmatched
        expr: >-
          sum by (pipeline) (increase(thalweg_join_cases_total{case="labels_unmatched"}[1h])) > 10
          > 0.1 * thalweg:labels_sent:increase1h
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of the labels of {{ $labels.pipeline }} find no row."
          action: Check that labels have the ids and keys of their rows, and that the rows are sent and not refused.
      - alert: ThalwegLabelsLate
        expr: >-
          sum by (pipeline) (increase(thalweg_join_cases_total{case="labels_late"}[1h])) > 10
          > 0.1 * thalweg:labels_sent:increase1h
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of the labels of {{ $labels.pipeline }} come after their row's wait has ended."
          action: Check the producer of labels, or lengthen label_wait.
      - alert: ThalwegLabelRequestsUnanswered
        expr: >-
          sum by (pipeline) (increase(thalweg_labelling_events_total{event="requests_unanswered"}[1h])) > 10
          > 0.1 * sum by (pipeline) (increase(thalweg_labelling_events_total{event=~"requests_(un)?answered"}[1h]))
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of the label requests of {{ $labels.pipeline }} get no label in time."
          action: Check the reviewers, lower labelling.rate, or lengthen label_wait.
      - alert: ThalwegLabelsNotRequested
        expr: >-
          sum by (pipeline) (increase(thalweg_labelling_events_total{event="rows_without_chance"}[1h])) > 1000
          > 0.5 * sum by (pipeline) (increase(thalweg_rows_total[1h]))
        for: 1h
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has no money to ask for the labels of most rows."
          action: Raise labelling.budget, or give it a renew_interval.
      # Odds, because a usual share of 99% cannot double. The other two parts keep small numbers out.
      - alert: ThalwegDefaultLabelsRose
        expr: >-
          thalweg:rows_defaulted:increase1h * avg_over_time(thalweg:labels_joined:increase1h[1d] offset 1h)
          / avg_over_time(thalweg:rows_defaulted:increase1h[1d] offset 1h)
          > 3 * clamp_min(thalweg:labels_joined:increase1h, 10)
          and thalweg:rows_defaulted:increase1h > 10
          and thalweg:rows_defaulted:increase1h > 0.1 * thalweg:labels_joined:increase1h
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "For each label that joins, {{ $labels.pipeline }} learns three times as many default labels as usual."
          action: Check the producer of labels. If it has failed, `thalweg model freeze` and `rollback` limit the harm.
      - alert: ThalwegWorseThanMajority
        expr: >-
          sum by (pipeline) (thalweg_recent_log_loss{predictor="model"} * ignoring (predictor) thalweg_recent_labels)
          > 1.1 * sum by (pipeline) (thalweg_recent_log_loss{predictor="constant"} * ignoring (predictor) thalweg_recent_labels)
          and sum by (pipeline) (thalweg_recent_labels) >= 1000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The log loss of {{ $labels.pipeline }} is a tenth higher than that of always answering the classes' shares."
          action: Look for wrong labels or a broken feature. `thalweg model freeze` and `rollback` limit the harm.
      # A mean gives up some MAE for its RMSE, and a median the reverse. So both must be worse.
      - alert: ThalwegWorseThanMean
        expr: >-
          min by (pipeline) (
          sum by (pipeline, score) (thalweg_recent_error{predictor="model"} * ignoring (predictor, score) group_left thalweg_recent_labels)
          / sum by (pipeline, score) (thalweg_recent_error{predictor="constant"} * ignoring (predictor, score) group_left thalweg_recent_labels)
          ) > 1.1
          and sum by (pipeline) (thalweg_recent_labels) >= 1000
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "The errors of {{ $labels.pipeline }} are a tenth higher than those of always answering the labels' mean."
          action: Look for wrong labels or a broken feature. `thalweg model freeze` and `rollback` limit the harm.
      - alert: ThalwegErrorRateRose
        expr: sum by (pipeline) (increase(thalweg_drift_events_total{kind="performance"}[15m])) > 0
        labels: { severity: info }
        annotations:
          summary: "The error rate of {{ $labels.pipeline }} has risen."
          action: The model adapts by itself. If accuracy stays low, read the drift topic and check the labels.
      - alert: ThalwegInputsChanged
        expr: sum by (pipeline) (increase(thalweg_input_drifts_total{verdict="high_impact"}[15m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "The features of {{ $labels.pipeline }} have changed in a new way, which moves its answers."
          action: Read the latest summaries on the drift topic. If a source is broken, `thalweg model freeze` until it is mended.
      - alert: ThalwegTrainingFailed
        expr: sum by (pipeline) (increase(thalweg_training_jobs_total{state="failed"}[1h])) > 0
        labels: { severity: warning }
        annotations:
          summary: "A training job for {{ $labels.pipeline }} failed. The present model goes on serving."
          action: "`thalweg job list` has the cause."

  - name: thalweg-spend
    rules:
      - alert: ThalwegOvercharged
        expr: sum by (pipeline) (increase(thalweg_spending_events_total{event="overcharges"}[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "An outcome of {{ $labels.pipeline }} cost more than was reserved, so its budget may not hold."
          action: The alerts topic names the arm. Raise its max_cost, or retire it with `thalweg budget retire-arm`.
      - alert: ThalwegCostsUncharged
        expr: sum by (pipeline) (increase(thalweg_spending_events_total{event="corrections_uncharged"}[1h])) > 0
        labels: { severity: critical }
        annotations:
          summary: "A cost of {{ $labels.pipeline }} was raised by more than its budget had left."
          action: The alerts topic names the decision, and `thalweg budget show` the sum. A top-up before the renewal pays it.
      - alert: ThalwegBudgetLow
        expr: >-
          sum by (pipeline) (thalweg_budget_amount{part="left"})
          < 0.05 * sum by (pipeline) (thalweg_budget_amount{part="budget"})
          unless sum by (pipeline) (increase(thalweg_spending_events_total{event="paced"}[1d])) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} has under 5% of its budget left."
          action: Use `thalweg budget top-up`, or let it run out. If much is reserved, outcomes are late.
      - alert: ThalwegOutcomesMissing
        expr: sum by (pipeline) (increase(thalweg_spending_events_total{event="costs_assumed"}[1h])) > 10
        labels: { severity: warning }
        annotations:
          summary: "Decisions of {{ $labels.pipeline }} are charged their full reservation for want of an outcome."
          action: Check the producer of outcomes, or lengthen outcome_wait.
      - alert: ThalwegProviderSilent
        expr: >-
          sum by (pipeline) (rate(thalweg_acquisition_events_total{event="queries_timed_out"}[15m]))
          > 0.1 * sum by (pipeline) (rate(thalweg_acquisition_events_total{event="queries"}[15m]))
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Over 10% of the queries of {{ $labels.pipeline }} get no answer."
          action: Check the feature provider, or lengthen answer_wait.
      - alert: ThalwegFeaturePaused
        expr: max by (pipeline, feature) (thalweg_feature_paused) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.pipeline }} decides without {{ $labels.feature }}, whose queries get no value."
          action: Check that feature's provider, or lengthen its wait. Orders resume when a probe is answered.

# For `promtool test rules`. Pipeline "well" is healthy throughout; every alert must fire for "ill" alone.
rule_files:
  - ../../deploy/prometheus/alerts.yml
evaluation_interval: 5m
tests:
  - interval: 5m
    input_series:
      - { series: 'up{job="thalweg-worker", pipeline="well"}', values: 1x80 }
      - { series: 'up{job="thalweg-trainer", pipeline="ill"}', values: 0x80 }
      - { series: 'thalweg_ready', values: 1x70 0x10 }
      - { series: 'thalweg_healthy{pipeline="well"}', values: 1x80 }
      - { series: 'thalweg_healthy{pipeline="ill"}', values: 0x80 }
      - { series: 'thalweg_clock_timestamp_seconds{pipeline="well"}', values: 0+300x80 }
      - { series: 'thalweg_clock_timestamp_seconds{pipeline="ill"}', values: 0+200x60 12000x20 }
      - { series: 'thalweg_snapshot_timestamp_seconds{pipeline="well"}', values: 0+300x80 }
      - { series: 'thalweg_snapshot_timestamp_seconds{pipeline="ill"}', values: 0x80 }
      - { series: 'thalweg_sequencer_events_total{pipeline="well", event="offsets_lost"}', values: 7x80 }
      - { series: 'thalweg_sequencer_events_total{pipeline="ill", event="offsets_lost"}', values: _x75 7x5 }
      - { series: 'thalweg_sequencer_events_total{pipeline="well", event="offsets_skipped"}', values: 7x80 }
      - { series: 'thalweg_sequencer_events_total{pipeline="ill", event="offsets_skipped"}', values: _x75 7x5 }
      - { series: 'thalweg_sequencer_events_total{pipeline="well", event="inputs_recreated"}', values: 0x5 1x75 }
      - { series: 'thalweg_sequencer_events_total{pipeline="ill", event="inputs_recreated"}', values: 0x75 1x5 }
      - { series: 'thalweg_topics_recreated_total{pipeline="well"}', values: 0x5 1x75 }
      - { series: 'thalweg_topics_recreated_total{pipeline="ill"}', values: 0x75 1x5 }
      - { series: 'thalweg_configuration_conflict{pipeline="well"}', values: 0x70 1 0x9 }
      - { series: 'thalweg_configuration_conflict{pipeline="ill"}', values: 1x80 }
      - { series: 'thalweg_wait_extension_seconds{pipeline="well", wait="label_wait"}', values: 5x80 }
      - { series: 'thalweg_wait_extension_seconds{pipeline="ill", wait="label_wait"}', values: 0x60 300x20 }
      - { series: 'thalweg_schema_registry_awaited{pipeline="well"}', values: 0x80 }
      - { series: 'thalweg_schema_registry_awaited{pipeline="ill"}', values: 1x80 }
      - { series: 'thalweg_sequenced_records_total{pipeline="well"}', values: 0+1000x80 }
      - { series: 'thalweg_sequenced_records_total{pipeline="ill"}', values: 0+1000x80 }
      - { series: 'thalweg_dead_letters_total{pipeline="well"}', values: 0+5x80 }
      - { series: 'thalweg_dead_letters_total{pipeline="ill"}', values: 0+20x80 }
      - { series: 'thalweg_join_cases_total{pipeline="well", case="labels_learned"}', values: 0+1000x80 }
      - { series: 'thalweg_join_cases_total{pipeline="well", case="rows_defaulted"}', values: 0+900x80 }
      - { series: 'thalweg_join_cases_total{pipeline="well", case="labels_late"}', values: 0+5x80 }
      - { series: 'thalweg_join_cases_total{pipeline="well", case="labels_unmatched"}', values: 0+5x80 }
      - { series: 'thalweg_join_cases_total{pipeline="ill", case="labels_learned"}', values: 0+1000x80 }
      - { series: 'thalweg_join_cases_total{pipeline="ill", case="rows_defaulted"}', values: 0+100x62 6800+600x18 }
      - { series: 'thalweg_join_cases_total{pipeline="ill", case="labels_late"}', values: 0+200x80 }
      - { series: 'thalweg_join_cases_total{pipeline="ill", case="labels_unmatched"}', values: 0+200x80 }
      - { series: 'thalweg_join_cases_total{pipeline="ill", case="rows_overflowed"}', values: 0+9x80 }
      - { series: 'thalweg_labelling_events_total{pipeline="well", event="requests_answered"}', values: 0+100x80 }
      - { series: 'thalweg_labelling_events_total{pipeline="well", event="requests_unanswered"}', values: 0+5x80 }
      - { series: 'thalweg_labelling_events_total{pipeline="well", event="rows_without_chance"}', values: 0+1x80 }
      - { series: 'thalweg_labelling_events_total{pipeline="ill", event="requests_answered"}', values: 0+100x80 }
      - { series: 'thalweg_labelling_events_total{pipeline="ill", event="requests_unanswered"}', values: 0+20x80 }
      - { series: 'thalweg_labelling_events_total{pipeline="ill", event="rows_without_chance"}', values: 0+100x80 }
      - { series: 'thalweg_rows_total{pipeline="well"}', values: 0+9x80 }
      - { series: 'thalweg_rows_total{pipeline="ill"}', values: 0+9x80 }
      - { series: 'thalweg_labels_scored_total{pipeline="well"}', values: 0+1x80 }
      - { series: 'thalweg_labels_scored_total{pipeline="ill"}', values: 4x80 }
      - { series: 'thalweg_recent_log_loss{pipeline="well", predictor="model"}', values: 0.15x80 }
      - { series: 'thalweg_recent_log_loss{pipeline="well", predictor="constant"}', values: 0.14x80 }
      - { series: 'thalweg_recent_labels{pipeline="well"}', values: 7000x80 }
      - { series: 'thalweg_recent_log_loss{pipeline="ill", predictor="model"}', values: 0.16x80 }
      - { series: 'thalweg_recent_log_loss{pipeline="ill", predictor="constant"}', values: 0.14x80 }
      - { series: 'thalweg_recent_labels{pipeline="ill"}', values: 7000x80 }
      - { series: 'thalweg_recent_error{pipeline="well", predictor="model", score="mae"}', values: 8x80 }
      - { series: 'thalweg_recent_error{pipeline="well", predictor="model", score="rmse"}', values: 24x80 }
      - { series: 'thalweg_recent_error{pipeline="well", predictor="constant", score="mae"}', values: 10x80 }
      - { series: 'thalweg_recent_error{pipeline="well", predictor="constant", score="rmse"}', values: 20x80 }
      - { series: 'thalweg_recent_error{pipeline="ill", predictor="model", score="mae"}', values: 12x80 }
      - { series: 'thalweg_recent_error{pipeline="ill", predictor="model", score="rmse"}', values: 24x80 }
      - { series: 'thalweg_recent_error{pipeline="ill", predictor="constant", score="mae"}', values: 10x80 }
      - { series: 'thalweg_recent_error{pipeline="ill", predictor="constant", score="rmse"}', values: 20x80 }
      - { series: 'thalweg_drift_events_total{pipeline="well", kind="input"}', values: 0+1x80 }
      - { series: 'thalweg_drift_events_total{pipeline="ill", kind="performance"}', values: 0+1x80 }
      - { series: 'thalweg_input_drifts_total{pipeline="well", verdict="recurring"}', values: 0+1x80 }
      - { series: 'thalweg_input_drifts_total{pipeline="ill", verdict="high_impact"}', values: 0+1x80 }
      - { series: 'thalweg_training_jobs_total{pipeline="well", state="done"}', values: 0+1x80 }
      - { series: 'thalweg_training_jobs_total{pipeline="ill", state="failed"}', values: 0x75 1x5 }
      - { series: 'thalweg_spending_events_total{pipeline="well", event="overcharges"}', values: 0x5 1x75 }
      - { series: 'thalweg_spending_events_total{pipeline="ill", event="overcharges"}', values: 0x75 1x5 }
      - { series: 'thalweg_spending_events_total{pipeline="well", event="corrections_uncharged"}', values: 0x5 1x75 }
      - { series: 'thalweg_spending_events_total{pipeline="ill", event="corrections_uncharged"}', values: 0x75 1x5 }
      - { series: 'thalweg_spending_events_total{pipeline="well", event="costs_assumed"}', values: 0x75 3x5 }
      - { series: 'thalweg_spending_events_total{pipeline="ill", event="costs_assumed"}', values: 0+5x80 }
      - { series: 'thalweg_budget_amount{pipeline="well", part="budget"}', values: 100x80 }
      - { series: 'thalweg_budget_amount{pipeline="well", part="left"}', values: 6x80 }
      - { series: 'thalweg_budget_amount{pipeline="ill", part="budget"}', values: 100x80 }
      - { series: 'thalweg_budget_amount{pipeline="ill", part="left"}', values: 4x80 }
      - { series: 'thalweg_acquisition_events_total{pipeline="well", event="queries"}', values: 0+100x80 }
      - { series: 'thalweg_acquisition_events_total{pipeline="well", event="queries_timed_out"}', values: 0+5x80 }
      - { series: 'thalweg_acquisition_events_total{pipeline="ill", event="queries"}', values: 0+100x80 }
      - { series: 'thalweg_acquisition_events_total{pipeline="ill", event="queries_timed_out"}', values: 0+20x80 }
      - { series: 'thalweg_feature_paused{pipeline="well", feature="scan"}', values: 1x5 0x75 }
      - { series: 'thalweg_feature_paused{pipeline="ill", feature="scan"}', values: 0x70 1x10 }
      - { series: 'thalweg_recovery_duration_seconds{pipeline="ill"}', values: 1x60 }
      - { series: 'thalweg_recovery_duration_seconds{pipeline="well"}', values: 1x80 }
      - { series: 'thalweg_training_active{pipeline="ill"}', values: 1x60 }
      - { series: 'thalweg_training_active{pipeline="well"}', values: 1x80 }
    promql_expr_test:
      - { expr: 'ALERTS{pipeline="well"}', eval_time: 400m, exp_samples: [] }
      - { expr: 'ALERTS{alertname="ThalwegNoWorkerReady"}', eval_time: 300m, exp_samples: [] }
      - expr: 'count by (alertname) (ALERTS{alertstate="firing"})'
        eval_time: 400m
        exp_samples:
          - { labels: '{alertname="ThalwegNoWorkerReady"}', value: 1 }
          - { labels: '{alertname="ThalwegProcessDown"}', value: 1 }
          - { labels: '{alertname="ThalwegPipelineUnserved"}', value: 1 }
          - { labels: '{alertname="ThalwegTrainerGone"}', value: 1 }
          - { labels: '{alertname="ThalwegWorkerUnhealthy"}', value: 1 }
          - { labels: '{alertname="ThalwegFallingBehind"}', value: 1 }
          - { labels: '{alertname="ThalwegSnapshotOld"}', value: 1 }
          - { labels: '{alertname="ThalwegInputsLost"}', value: 1 }
          - { labels: '{alertname="ThalwegSchemaRegistryAwaited"}', value: 1 }
          - { labels: '{alertname="ThalwegDeadLetters"}', value: 1 }
          - { labels: '{alertname="ThalwegWaitingRoomFull"}', value: 1 }
          - { labels: '{alertname="ThalwegLabelsStopped"}', value: 1 }
          - { labels: '{alertname="ThalwegWorseThanMajority"}', value: 1 }
          - { labels: '{alertname="ThalwegWorseThanMean"}', value: 1 }
          - { labels: '{alertname="ThalwegErrorRateRose"}', value: 1 }
          - { labels: '{alertname="ThalwegInputsChanged"}', value: 1 }
          - { labels: '{alertname="ThalwegTrainingFailed"}', value: 1 }
          - { labels: '{alertname="ThalwegOvercharged"}', value: 1 }
          - { labels: '{alertname="ThalwegCostsUncharged"}', value: 1 }
          - { labels: '{alertname="ThalwegBudgetLow"}', value: 1 }
          - { labels: '{alertname="ThalwegOutcomesMissing"}', value: 1 }
          - { labels: '{alertname="ThalwegProviderSilent"}', value: 1 }
          - { labels: '{alertname="ThalwegFeaturePaused"}', value: 1 }
          - { labels: '{alertname="ThalwegConfigurationConflict"}', value: 1 }
          - { labels: '{alertname="ThalwegClockStopped"}', value: 1 }
          - { labels: '{alertname="ThalwegWaitsExtended"}', value: 1 }
          - { labels: '{alertname="ThalwegInputsSkipped"}', value: 1 }
          - { labels: '{alertname="ThalwegInputsRecreated"}', value: 1 }
          - { labels: '{alertname="ThalwegTopicRecreated"}', value: 1 }
          - { labels: '{alertname="ThalwegLabelsUnmatched"}', value: 1 }
          - { labels: '{alertname="ThalwegLabelsLate"}', value: 1 }
          - { labels: '{alertname="ThalwegDefaultLabelsRose"}', value: 1 }
          - { labels: '{alertname="ThalwegLabelRequestsUnanswered"}', value: 1 }
          - { labels: '{alertname="ThalwegLabelsNotRequested"}', value: 1 }
  # Where nearly all labels are defaults, only the labels that were sent tell that something is wrong.
  - interval: 5m
    input_series:
      - { series: 'thalweg_join_cases_total{pipeline="silent", case="labels_learned"}', values: 0+1000x80 }
      - { series: 'thalweg_join_cases_total{pipeline="silent", case="rows_defaulted"}', values: 0+990x62 62380+1000x18 }
      - { series: 'thalweg_join_cases_total{pipeline="silent", case="labels_late"}', values: 0x80 }
      - { series: 'thalweg_join_cases_total{pipeline="silent", case="labels_unmatched"}', values: 0x80 }
      - { series: 'thalweg_join_cases_total{pipeline="late", case="labels_learned"}', values: 0+1000x80 }
      - { series: 'thalweg_join_cases_total{pipeline="late", case="rows_defaulted"}', values: 0+990x80 }
      - { series: 'thalweg_join_cases_total{pipeline="late", case="labels_late"}', values: 0+5x80 }
      - { series: 'thalweg_join_cases_total{pipeline="late", case="labels_unmatched"}', values: 0x80 }
      - { series: 'thalweg_join_cases_total{pipeline="few", case="labels_learned"}', values: 0+100x80 }
      - { series: 'thalweg_join_cases_total{pipeline="few", case="rows_defaulted"}', values: 0+99x62 6238+100x18 }
      - { series: 'thalweg_join_cases_total{pipeline="few", case="labels_late"}', values: 0x80 }
      - { series: 'thalweg_join_cases_total{pipeline="few", case="labels_unmatched"}', values: 0x80 }
    promql_expr_test:
      - expr: 'count by (alertname, pipeline) (ALERTS{pipeline!=""})'
        eval_time: 400m
        exp_samples:
          - { labels: '{alertname="ThalwegDefaultLabelsRose", pipeline="silent"}', value: 1 }
          - { labels: '{alertname="ThalwegLabelsLate", pipeline="late"}', value: 1 }
  # A shard that has moved leaves its old series behind, and a clock can stop ahead of the wall clock.
  - interval: 5m
    input_series:
      - { series: 'thalweg_clock_timestamp_seconds{pipeline="moved", instance="a"}', values: 0+300x77 stale }
      - { series: 'thalweg_clock_timestamp_seconds{pipeline="moved", instance="b"}', values: _x78 23400+300x2 }
      - { series: 'thalweg_clock_timestamp_seconds{pipeline="ahead"}', values: 90000x80 }
    promql_expr_test:
      - expr: 'count by (alertname, pipeline) (ALERTS{pipeline!=""})'
        eval_time: 400m
        exp_samples:
          - { labels: '{alertname="ThalwegClockStopped", pipeline="ahead"}', value: 1 }
  # Only a change that is new and moves the answers is worth an alert.
  - interval: 5m
    input_series:
      - { series: 'thalweg_input_drifts_total{pipeline="broken", verdict="high_impact"}', values: 0x78 1 1 }
      - { series: 'thalweg_input_drifts_total{pipeline="mended", verdict="high_impact"}', values: 0x60 1x19 }
      - { series: 'thalweg_input_drifts_total{pipeline="daily", verdict="high_impact"}', values: 0x80 }
      - { series: 'thalweg_input_drifts_total{pipeline="daily", verdict="low_impact"}', values: 0+1x80 }
      - { series: 'thalweg_input_drifts_total{pipeline="daily", verdict="recurring"}', values: 0+9x80 }
    promql_expr_test:
      - expr: 'count by (alertname, pipeline) (ALERTS{pipeline!=""})'
        eval_time: 400m
        exp_samples:
          - { labels: '{alertname="ThalwegInputsChanged", pipeline="broken"}', value: 1 }
  # A paced budget is meant to run out.
  - interval: 5m
    input_series:
      - { series: 'thalweg_budget_amount{pipeline="paced", part="budget"}', values: 100x80 }
      - { series: 'thalweg_budget_amount{pipeline="paced", part="left"}', values: 1x80 }
      - { series: 'thalweg_spending_events_total{pipeline="paced", event="paced"}', values: 0+9x80 }
      - { series: 'thalweg_budget_amount{pipeline="free", part="budget"}', values: 100x80 }
      - { series: 'thalweg_budget_amount{pipeline="free", part="left"}', values: 1x80 }
      - { series: 'thalweg_spending_events_total{pipeline="free", event="paced"}', values: 0x80 }
    promql_expr_test:
      - expr: 'count by (alertname, pipeline) (ALERTS{pipeline!=""})'
        eval_time: 400m
        exp_samples:
          - { labels: '{alertname="ThalwegBudgetLow", pipeline="free"}', value: 1 }

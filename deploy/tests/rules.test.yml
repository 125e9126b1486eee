# Run with: promtool test rules deploy/tests/rules.test.yml
# Most cases ask for all that fires, so each also shows that the other alerts stay quiet.
rule_files: [../rules.yml]
evaluation_interval: 1m

tests:
  - name: forecast alerts need their threshold and their sample; one job is one case
    interval: 1m
    input_series:
      - {series: 'cvp_forecast_window_live_turns{job="low",stage="model"}', values: 30x20}
      - {series: 'cvp_forecast_window_seconds{job="low",stage="model"}', values: 900x20}
      - {series: 'cvp_forecast_coverage_ratio{job="low",stage="model"}', values: 0.45x20}
      - {series: 'cvp_forecast_underestimation_ratio{job="low",stage="model"}', values: 0.85x20}
      - {series: 'cvp_forecast_overrun_ratio{job="low",stage="model"}', values: 0.5x20}
      - {series: 'cvp_forecast_window_live_turns{job="warm-up",stage="model"}', values: 29x20}
      - {series: 'cvp_forecast_window_seconds{job="warm-up",stage="model"}', values: 900x20}
      - {series: 'cvp_forecast_coverage_ratio{job="warm-up",stage="model"}', values: 0.45x20}
      - {series: 'cvp_forecast_underestimation_ratio{job="warm-up",stage="model"}', values: 0.85x20}
      - {series: 'cvp_forecast_overrun_ratio{job="warm-up",stage="model"}', values: 0.5x20}
      - {series: 'cvp_forecast_window_live_turns{job="bad luck",stage="model"}', values: 30x20}
      - {series: 'cvp_forecast_window_seconds{job="bad luck",stage="model"}', values: 900x20}
      - {series: 'cvp_forecast_coverage_ratio{job="bad luck",stage="model"}', values: 0.6x20}
      - {series: 'cvp_forecast_underestimation_ratio{job="bad luck",stage="model"}', values: 0.7x20}
      - {series: 'cvp_forecast_overrun_ratio{job="bad luck",stage="model"}', values: 0.3x20}
      - {series: 'cvp_drift_input_shift{job="bad luck",input="step_length"}', values: 0.2x20}
    promql_expr_test:
      - expr: &firing group by (alertname, job) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="CvpModelCoverageDrifted",job="low"}', value: 1}
          - {labels: '{alertname="CvpModelUnderestimating",job="low"}', value: 1}
          - {labels: '{alertname="CvpModelOverrunHigh",job="low"}', value: 1}

  - name: with slower steps the milder thresholds apply, and an alert holds until its figure has recovered
    interval: 1m
    input_series:
      - {series: 'cvp_forecast_window_live_turns{job="j",stage="model"}', values: 30x40}
      - {series: 'cvp_forecast_window_seconds{job="j",stage="model"}', values: 900x40}
      - {series: 'cvp_forecast_coverage_ratio{job="j",stage="model"}', values: 0.6x10 0.68x10 0.8x20}
      - {series: 'cvp_forecast_underestimation_ratio{job="j",stage="model"}', values: 0.7x21 0.5x20}
      - {series: 'cvp_forecast_overrun_ratio{job="j",stage="model"}', values: 0.3x21 0.1x20}
      - {series: 'cvp_drift_input_shift{job="j",input="step_length"}', values: 1.4x10 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CvpModelCoverageDrifted",job="j"}', value: 1}
          - {labels: '{alertname="CvpModelUnderestimating",job="j"}', value: 1}
          - {labels: '{alertname="CvpModelOverrunHigh",job="j"}', value: 1}
      - {expr: *firing, eval_time: 30m}
    alert_rule_test:
      - alertname: CvpModelCoverageDrifted
        eval_time: 8m
        exp_alerts:
          - exp_labels: {job: j, stage: model, severity: warning}
            exp_annotations:
              summary: The model's 80% interval misses too often.
              description: Before calibration it held 60% of the time over the latest turns.
              runbook_url: http://127.0.0.1:10464/docs/alerts.md#cvpmodelcoveragedrifted

  - name: a fleet adds up its hosts' samples, and weighs them
    interval: 1m
    input_series:
      - {series: 'cvp_forecast_window_live_turns{job="both",instance="a",stage="model"}', values: 15x20}
      - {series: 'cvp_forecast_window_live_turns{job="both",instance="b",stage="model"}', values: 15x20}
      - {series: 'cvp_forecast_window_seconds{job="both",instance="a",stage="model"}', values: 400x20}
      - {series: 'cvp_forecast_window_seconds{job="both",instance="b",stage="model"}', values: 400x20}
      - {series: 'cvp_forecast_coverage_ratio{job="both",instance="a",stage="model"}', values: 0.4x20}
      - {series: 'cvp_forecast_coverage_ratio{job="both",instance="b",stage="model"}', values: 0.5x20}
      - {series: 'cvp_forecast_window_live_turns{job="one",instance="a",stage="model"}', values: 30x20}
      - {series: 'cvp_forecast_window_live_turns{job="one",instance="b",stage="model"}', values: 3x20}
      - {series: 'cvp_forecast_window_seconds{job="one",instance="a",stage="model"}', values: 900x20}
      - {series: 'cvp_forecast_window_seconds{job="one",instance="b",stage="model"}', values: 90x20}
      - {series: 'cvp_forecast_coverage_ratio{job="one",instance="a",stage="model"}', values: 0.8x20}
      - {series: 'cvp_forecast_coverage_ratio{job="one",instance="b",stage="model"}', values: 0.1x20}
    promql_expr_test:
      - expr: *firing
        eval_time: 15m
        exp_samples: [{labels: '{alertname="CvpModelCoverageDrifted",job="both"}', value: 1}]

  - name: calibration that stays too low or too high
    interval: 1m
    input_series:
      - {series: 'cvp_forecast_scored_turns_total{job="low",stage="calibrated"}', values: 0+5x150}
      - {series: 'cvp_forecast_scored_seconds_total{job="low",stage="calibrated"}', values: 0+100x150}
      - {series: 'cvp_forecast_covered_seconds_total{job="low",stage="calibrated"}', values: 0+65x150}
      - {series: 'cvp_forecast_scored_turns_total{job="high",stage="calibrated"}', values: 0+5x150}
      - {series: 'cvp_forecast_scored_seconds_total{job="high",stage="calibrated"}', values: 0+100x150}
      - {series: 'cvp_forecast_covered_seconds_total{job="high",stage="calibrated"}', values: 0+95x150}
      - {series: 'cvp_forecast_scored_turns_total{job="right",stage="calibrated"}', values: 0+5x150}
      - {series: 'cvp_forecast_scored_seconds_total{job="right",stage="calibrated"}', values: 0+100x150}
      - {series: 'cvp_forecast_covered_seconds_total{job="right",stage="calibrated"}', values: 0+78x150}
      - {series: 'cvp_forecast_scored_turns_total{job="few",stage="calibrated"}', values: 0+1x150}
      - {series: 'cvp_forecast_scored_seconds_total{job="few",stage="calibrated"}', values: 0+100x150}
      - {series: 'cvp_forecast_covered_seconds_total{job="few",stage="calibrated"}', values: 0+65x150}
    promql_expr_test:
      - expr: *firing
        eval_time: 140m
        exp_samples:
          - {labels: '{alertname="CvpCalibrationFailing",job="low"}', value: 1}
          - {labels: '{alertname="CvpCalibrationFailing",job="high"}', value: 1}

  - name: drift and rebuilds
    interval: 1m
    input_series:
      - {series: 'cvp_drift_detections_total{job="laptop",instance="a"}', values: 0x5 1x100}
      - {series: 'cvp_drift_detections_total{job="fleet",instance="a"}', values: 0x5 1x100}
      - {series: 'cvp_drift_detections_total{job="fleet",instance="b"}', values: 0x100}
      - {series: 'cvp_drift_detections_total{job="fleet",instance="c"}', values: 0x100}
      - {series: 'cvp_drift_detections_total{job="fleet",instance="d"}', values: 0x100}
      - {series: 'cvp_drift_detections_total{job="fleet",instance="e"}', values: 0x100}
      - {series: 'cvp_model_rebuilds_total{job="laptop",instance="a",outcome="failed"}', values: 0x5 1x100}
      - {series: 'cvp_model_rebuilds_total{job="laptop",instance="a",outcome="promoted"}', values: 0x30 1x100}
      - {series: 'cvp_model_rebuilds_total{job="fleet",instance="a",outcome="rejected"}', values: 0x5 1x100}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CvpModelDrift",job="laptop"}', value: 1}
          - {labels: '{alertname="CvpRebuildFailing",job="laptop"}', value: 1}
      - {expr: *firing, eval_time: 80m}

  - name: agents that are stuck, and those that only were
    interval: 1m
    input_series:
      - {series: 'cvp_heartbeat_timestamp_seconds{job="j",instance="a"}', values: 0+60x20}
      - {series: 'cvp_turn_info{job="j",instance="a",session="1",phase="stalled"}', values: 1x20}
      - {series: 'cvp_turn_silence_seconds{job="j",instance="a",session="1"}', values: 900+60x20}
      - {series: 'cvp_turn_info{job="j",instance="a",session="2",phase="waiting"}', values: 1x20}
      - {series: 'cvp_turn_silence_seconds{job="j",instance="a",session="2"}', values: 0+60x20}
      - {series: 'cvp_turn_info{job="j",instance="a",session="3",phase="tool"}', values: 1x20}
      - {series: 'cvp_turn_repeated_calls{job="j",instance="a",session="3"}', values: 5x20}
      - {series: 'cvp_turn_info{job="j",instance="a",session="busy",phase="tool"}', values: 1x20}
      - {series: 'cvp_turn_silence_seconds{job="j",instance="a",session="busy"}', values: 0+60x20}
      - {series: 'cvp_turn_repeated_calls{job="j",instance="a",session="busy"}', values: 4x20}
      - {series: 'cvp_turn_info{job="j",instance="a",session="answered, and pushed",phase="waiting"}', values: 1x3}
      - {series: 'cvp_turn_silence_seconds{job="j",instance="a",session="answered, and pushed"}', values: 0x20}
    promql_expr_test:
      - expr: group by (alertname, session) (ALERTS{alertstate="firing"})
        eval_time: 7m
        exp_samples:
          - {labels: '{alertname="CvpAgentStalled",session="1"}', value: 1}
          - {labels: '{alertname="CvpAgentWaiting",session="2"}', value: 1}
          - {labels: '{alertname="CvpAgentLooping",session="3"}', value: 1}

  - name: alerts name the agent, and link to the team's copy of the runbook
    interval: 1m
    external_labels: {cvp_docs: "https://git.example/cvp/docs"}
    input_series:
      - {series: 'cvp_heartbeat_timestamp_seconds{job="j",instance="a"}', values: 0+60x20}
      - {series: 'cvp_turn_info{job="j",instance="a",session="1",workspace="shop",agent="codex",phase="tool"}', values: 1x20}
      - {series: 'cvp_turn_overdue{job="j",instance="a",session="1",workspace="shop"}', values: 0x3 1x10 0x5}
      - {series: 'cvp_turn_info{job="j",instance="a",session="1",workspace="api",agent="dsh",phase="tool"}', values: 1x20}
      - {series: 'cvp_turn_overdue{job="j",instance="a",session="1",workspace="api"}', values: 0x20}
      - {series: 'cvp_agent_turns_total{job="j",instance="a",agent="codex",reason="error"}', values: 0x5 5x20}
      - {series: 'cvp_agent_turns_total{job="j",instance="a",agent="dsh",reason="completed"}', values: 0+20x25}
      - {series: 'cvp_turns_total{job="j",instance="a",reason="error"}', values: 0x5 5x20}
    alert_rule_test:
      - alertname: CvpAgentOverdue
        eval_time: 7m
        exp_alerts:
          - exp_labels: {job: j, instance: a, session: "1", workspace: shop, agent: codex, severity: warning}
            exp_annotations:
              summary: A call has run far longer than its like did.
              description: codex in shop may be held up by a call that hangs (session 1).
              runbook_url: https://git.example/cvp/docs/alerts.md#cvpagentoverdue
      - {alertname: CvpAgentOverdue, eval_time: 18m}
      - alertname: CvpTurnErrorRateHigh
        eval_time: 15m
        exp_alerts:
          - exp_labels: {job: j, agent: codex, severity: warning}
            exp_annotations:
              summary: Many turns end in an error.
              description: 100% of recent codex turns failed.
              runbook_url: https://git.example/cvp/docs/alerts.md#cvpturnerrorratehigh
    promql_expr_test:
      - expr: *firing
        eval_time: 7m
        exp_samples: [{labels: '{alertname="CvpAgentOverdue",job="j"}', value: 1}]

  - name: a turn that only waits for its subagents raises nothing, nor does one that is lost and so has no series
    interval: 1m
    input_series:
      - {series: 'cvp_heartbeat_timestamp_seconds{job="j",instance="a"}', values: 0+60x40}
      - {series: 'cvp_turn_info{job="j",instance="a",session="parent",phase="delegating"}', values: 1x40}
      - {series: 'cvp_turn_silence_seconds{job="j",instance="a",session="parent"}', values: 900+60x40}
      - {series: 'cvp_turn_repeated_calls{job="j",instance="a",session="parent"}', values: 5x40}
      - {series: 'cvp_turn_info{job="j",instance="a",session="lost",phase="stalled"}', values: 1x2 stale}
      - {series: 'cvp_turn_silence_seconds{job="j",instance="a",session="lost"}', values: 900+60x2 stale}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 35m}

  - name: a laptop that goes to sleep raises nothing, scraped or pushed
    interval: 1m
    input_series:
      - {series: 'up{job="cvp-exporter",instance="scraped"}', values: 1x2 0x60}
      - {series: 'cvp_heartbeat_timestamp_seconds{job="cvp-exporter",instance="pushed"}', values: 0+60x2}
      - {series: 'cvp_turn_info{job="cvp-exporter",instance="pushed",session="1",phase="waiting"}', values: 1x2}
      - {series: 'cvp_turn_silence_seconds{job="cvp-exporter",instance="pushed",session="1"}', values: 5x2}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[1h])', eval_time: 50m}

  - name: an exporter that should always run
    interval: 1m
    input_series:
      - {series: 'up{job="cvp-exporter",instance="down",always_on="true"}', values: 1x2 0x60}
      - {series: 'up{job="cvp-exporter",instance="restarted",always_on="true"}', values: 1x2 0x2 1x60}
      - {series: 'cvp_heartbeat_timestamp_seconds{job="cvp-exporter",instance="restarted",always_on="true"}', values: 0+60x60}
      - {series: 'cvp_heartbeat_timestamp_seconds{job="cvp-exporter",instance="pushed",always_on="true"}', values: 0+60x2}
    promql_expr_test:
      - expr: group by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="CvpExporterDown",instance="down"}', value: 1}
          - {labels: '{alertname="CvpExporterDown",instance="pushed"}', value: 1}

  - name: errors, and the exporter's health
    interval: 1m
    input_series:
      - {series: 'cvp_turns_total{job="ill",reason="error"}', values: 0+1x30}
      - {series: 'cvp_turns_total{job="ill",reason="completed"}', values: 0+1x30}
      - {series: 'cvp_turns_total{job="few",reason="error"}', values: 0x5 2x30}
      - {series: 'cvp_turns_total{job="busy",reason="error"}', values: 0+1x30}
      - {series: 'cvp_turns_total{job="busy",reason="completed"}', values: 0+20x30}
      - {series: 'cvp_log_errors_total{job="ill",kind="bad_line"}', values: 0x5 1x30}
      - {series: 'cvp_log_errors_total{job="busy",kind="bad_line"}', values: 0x30}
      - {series: 'cvp_spans_dropped_total{job="ill"}', values: 0x5 1x30}
      - {series: 'cvp_spans_dropped_total{job="busy"}', values: 7x30}
      - {series: 'cvp_state_errors_total{job="ill"}', values: 0+60x30}
      - {series: 'cvp_state_errors_total{job="busy"}', values: 0x5 1x30}
      - {series: 'cvp_heartbeat_timestamp_seconds{job="ill"}', values: 0+60x30}
      - {series: 'cvp_span_export_lag_seconds{job="ill"}', values: 0+60x30}
      - {series: 'cvp_heartbeat_timestamp_seconds{job="busy"}', values: 0+60x30}
      - {series: 'cvp_span_export_lag_seconds{job="busy"}', values: 0+60x8 0x30}
    promql_expr_test:
      - expr: *firing
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="CvpTurnErrorRateHigh",job="ill"}', value: 1}
          - {labels: '{alertname="CvpLogErrors",job="ill"}', value: 1}
          - {labels: '{alertname="CvpSpansDropped",job="ill"}', value: 1}
          - {labels: '{alertname="CvpStateNotSaved",job="ill"}', value: 1}
          - {labels: '{alertname="CvpSpanDeliveryBackingUp",job="ill"}', value: 1}

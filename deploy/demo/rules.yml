# Generated from ../rules.yml by `make generate`.
groups:
  - name: cvp-recording
    rules:
      - record: instance:cvp_alive
        expr: group by (job, instance) (time() - cvp_heartbeat_timestamp_seconds < 90)
      - record: session:cvp_turn:info
        expr: |
          cvp_turn_info
          and timestamp(cvp_turn_info) >= on (job, instance) group_left timestamp(cvp_heartbeat_timestamp_seconds)
          and on (job, instance) instance:cvp_alive
      - record: session:cvp_turn:phase
        expr: group by (job, instance, session, workspace, agent, phase) (session:cvp_turn:info)
      - record: session:cvp_turn:working
        expr: group without (phase) (session:cvp_turn:phase{phase!="delegating"})
      - record: agent:cvp_turns:increase1h
        expr: |
          sum by (job, agent, reason) (
            increase(cvp_agent_turns_total[120s]) or on (job, instance) increase(cvp_turns_total[120s])
          )
      - record: job:cvp_forecast_live_turns:sum
        expr: sum by (job, stage) (cvp_forecast_window_live_turns)
      - record: job:cvp_forecast_coverage:ratio
        expr: |
          sum by (job, stage) (cvp_forecast_coverage_ratio * cvp_forecast_window_seconds)
          / sum by (job, stage) (cvp_forecast_window_seconds)
      - record: job:cvp_forecast_underestimation:ratio
        expr: |
          sum by (job, stage) (cvp_forecast_underestimation_ratio * cvp_forecast_window_seconds)
          / sum by (job, stage) (cvp_forecast_window_seconds)
      - record: job:cvp_forecast_overrun:ratio
        expr: |
          sum by (job, stage) (cvp_forecast_overrun_ratio * cvp_forecast_window_seconds)
          / sum by (job, stage) (cvp_forecast_window_seconds)
      - record: job:cvp_step_length_shift:avg
        expr: avg by (job) (cvp_drift_input_shift{input="step_length"})
      - record: job:cvp_forecast_calibrated_coverage:ratio7d
        expr: |
          sum by (job) (increase(cvp_forecast_covered_seconds_total{stage="calibrated"}[20160s]))
          / sum by (job) (increase(cvp_forecast_scored_seconds_total{stage="calibrated"}[20160s]))
      - record: job:cvp_forecast_scored_turns:increase7d
        expr: sum by (job) (increase(cvp_forecast_scored_turns_total{stage="calibrated"}[20160s]))

  - name: cvp-forecasts
    rules:
      - alert: CvpModelCoverageDrifted
        expr: |
          (
            job:cvp_forecast_coverage:ratio{stage="model"} < 0.5
            or job:cvp_forecast_coverage:ratio{stage="model"} < 0.65
              and on (job) abs(job:cvp_step_length_shift:avg) > 1
            or job:cvp_forecast_coverage:ratio{stage="model"} < 0.7
              and on (job) ALERTS{alertname="CvpModelCoverageDrifted", alertstate="firing"}
          ) and job:cvp_forecast_live_turns:sum >= 30
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: The model's 80% interval misses too often.
          description: Before calibration it held {{ $value | humanizePercentage }} of the time over the latest turns.
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpmodelcoveragedrifted'
      - alert: CvpModelUnderestimating
        expr: |
          (
            job:cvp_forecast_underestimation:ratio{stage="model"} > 0.8
            or job:cvp_forecast_underestimation:ratio{stage="model"} > 0.52
              and on (job) job:cvp_step_length_shift:avg > 0.9
            or job:cvp_forecast_underestimation:ratio{stage="model"} > 0.55
              and on (job) ALERTS{alertname="CvpModelUnderestimating", alertstate="firing"}
          ) and job:cvp_forecast_live_turns:sum >= 30
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: Turns take longer than the model expects.
          description: The truth was above its median {{ $value | humanizePercentage }} of the time; 50% is right.
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpmodelunderestimating'
      - alert: CvpModelOverrunHigh
        expr: |
          (
            job:cvp_forecast_overrun:ratio{stage="model"} > 0.45
            or job:cvp_forecast_overrun:ratio{stage="model"} > 0.2
              and on (job) job:cvp_step_length_shift:avg > 0.9
            or job:cvp_forecast_overrun:ratio{stage="model"} > 0.15
              and on (job) ALERTS{alertname="CvpModelOverrunHigh", alertstate="firing"}
          ) and job:cvp_forecast_live_turns:sum >= 30
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: Turns outlast the model's upper bound too often.
          description: The truth was above it {{ $value | humanizePercentage }} of the time; 10% is right.
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpmodeloverrunhigh'
      - alert: CvpCalibrationFailing
        expr: |
          (job:cvp_forecast_calibrated_coverage:ratio7d < 0.7 or job:cvp_forecast_calibrated_coverage:ratio7d > 0.9)
          and job:cvp_forecast_scored_turns:increase7d >= 200
        for: 120s
        labels: {severity: warning}
        annotations:
          summary: The published 80% interval does not keep its promise.
          description: It held {{ $value | humanizePercentage }} of the time over the long window.
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpcalibrationfailing'
      - alert: CvpModelDrift
        expr: avg by (job) (increase(cvp_drift_detections_total[120s]) > bool 0) >= 0.25
        for: 2s
        labels: {severity: info}
        annotations:
          summary: The model's errors have shifted.
          description: Drift was detected on {{ $value | humanizePercentage }} of the hosts. A rebuild follows.
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpmodeldrift'
      - alert: CvpRebuildFailing
        expr: |
          increase(cvp_model_rebuilds_total{outcome="failed"}[720s]) > 0
          unless on (job, instance) increase(cvp_model_rebuilds_total{outcome!="failed"}[720s]) > 0
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: The model cannot be rebuilt.
          description: '{{ $value | printf "%.0f" }} rebuilds on {{ $labels.instance }} ended in an error.'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvprebuildfailing'

  - name: cvp-agents
    rules:
      - alert: CvpAgentStalled
        expr: |
          cvp_turn_silence_seconds
          * on (job, instance, session, workspace) group_left (agent) session:cvp_turn:phase{phase="stalled"}
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: An agent has gone silent.
          description: '{{ $labels.agent }} in {{ $labels.workspace }} has logged nothing for {{ $value | humanizeDuration }} (session {{ $labels.session }}).'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpagentstalled'
      - alert: CvpAgentOverdue
        expr: cvp_turn_overdue * on (job, instance, session, workspace) group_left (agent) session:cvp_turn:working > 0
        for: 2s
        labels: {severity: warning}
        annotations:
          summary: A call has run far longer than its like did.
          description: '{{ $labels.agent }} in {{ $labels.workspace }} may be held up by a call that hangs (session {{ $labels.session }}).'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpagentoverdue'
      - alert: CvpAgentWaiting
        expr: |
          cvp_turn_silence_seconds
          * on (job, instance, session, workspace) group_left (agent) session:cvp_turn:phase{phase="waiting"}
        for: 10s
        labels: {severity: info}
        annotations:
          summary: An agent waits for a person.
          description: '{{ $labels.agent }} in {{ $labels.workspace }} has waited for {{ $value | humanizeDuration }} (session {{ $labels.session }}).'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpagentwaiting'
      - alert: CvpAgentLooping
        expr: |
          cvp_turn_repeated_calls
          * on (job, instance, session, workspace) group_left (agent) session:cvp_turn:working >= 5
        for: 2s
        labels: {severity: warning}
        annotations:
          summary: An agent repeats one tool call.
          description: '{{ $labels.agent }} in {{ $labels.workspace }} has made the same call {{ $value }} times in a row (session {{ $labels.session }}).'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpagentlooping'
      - alert: CvpTurnErrorRateHigh
        expr: |
          sum by (job, agent) (agent:cvp_turns:increase1h{reason="error"})
          / sum by (job, agent) (agent:cvp_turns:increase1h) > 0.25
          and sum by (job, agent) (agent:cvp_turns:increase1h{reason="error"}) >= 4
        for: 10s
        labels: {severity: warning}
        annotations:
          summary: Many turns end in an error.
          description: '{{ $value | humanizePercentage }} of recent {{ with $labels.agent }}{{ . }} {{ end }}turns failed.'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpturnerrorratehigh'

  - name: cvp-exporter
    rules:
      - alert: CvpLogErrors
        expr: increase(cvp_log_errors_total[120s]) > 0
        for: 2s
        labels: {severity: warning}
        annotations:
          summary: Some logs cannot be read in full.
          description: '{{ $value | printf "%.0f" }} logs on {{ $labels.instance }} have a problem of kind {{ $labels.kind }}.'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvplogerrors'
      - alert: CvpSpanDeliveryBackingUp
        expr: cvp_span_export_lag_seconds > 300 and on (job, instance) instance:cvp_alive
        for: 20s
        labels: {severity: warning}
        annotations:
          summary: Spans are not reaching the backend.
          description: '{{ $labels.instance }} has been behind for {{ $value | humanizeDuration }}. The logs keep what is unsent.'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpspandeliverybackingup'
      - alert: CvpSpansDropped
        expr: increase(cvp_spans_dropped_total[120s]) > 0
        for: 2s
        labels: {severity: warning}
        annotations:
          summary: The backend has refused spans for good.
          description: '{{ $value | printf "%.0f" }} recent spans of {{ $labels.instance }} are missing from their traces.'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpspansdropped'
      - alert: CvpStateNotSaved
        expr: increase(cvp_state_errors_total[10s]) > 0
        for: 20s
        labels: {severity: warning}
        annotations:
          summary: The exporter cannot write its state.
          description: '{{ $value | printf "%.0f" }} recent writes on {{ $labels.instance }} failed.'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpstatenotsaved'
      - alert: CvpExporterDown
        expr: |
          up{job="cvp-exporter", always_on="true"} == 0
          or time() - max_over_time(cvp_heartbeat_timestamp_seconds{always_on="true"}[2880s]) > 120
        for: 20s
        labels: {severity: critical}
        annotations:
          summary: An exporter that should always run is down.
          description: '{{ $labels.instance }} does not answer, or its loop has stopped.'
          runbook_url: '{{ or $externalLabels.cvp_docs "http://127.0.0.1:10464/docs" }}/alerts.md#cvpexporterdown'

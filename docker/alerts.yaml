# Prometheus rules for sidecars that are scraped under the job name `knockon`.
groups:
  - name: knockon
    rules:
      - alert: KnockonDown
        expr: up{job="knockon"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} does not answer, so its agent may be working unrecorded."
      - alert: KnockonNotRecording
        expr: knockon_recording == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} cannot save changes. `knockon status` says why."
      - alert: KnockonRegressionOpen
        expr: knockon_open_signals{urgency=~"high|critical"} > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A regression has been open on {{ $labels.instance }} for half an hour."
      - alert: KnockonCheckpointWaiting
        expr: knockon_checkpoints_waiting > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The agent on {{ $labels.instance }} waits for a person: `knockon checkpoints`."
      - alert: KnockonObserverFailing
        expr: knockon_observer_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.observer }} cannot run on {{ $labels.instance }}, so work is unchecked."
      - alert: KnockonExportStalled
        expr: min_over_time(knockon_export_lag_events[10m]) > 100
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.exporter }} is behind on {{ $labels.instance }}. The events wait in its log."

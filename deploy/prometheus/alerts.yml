# Alert rules for workers that are scraped as job="tripcast". Each namespace is one deployment.
# docs/operations.md has the response to each alert, and alerts.test.yml their tests.
groups:
  - name: tripcast-workers
    rules:
      - alert: TripcastNoReadyWorker
        expr: sum by (namespace) (tripcast_ready) == 0 or absent(tripcast_ready)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No worker is ready.

      - alert: TripcastWorkerDown
        expr: up{job="tripcast"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.instance }} cannot be scraped.

      - alert: TripcastWorkerNotReady
        expr: tripcast_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.instance }} is not ready.

      - alert: TripcastWorkerRestarting
        expr: changes(process_start_time_seconds{job="tripcast"}[30m]) >= 3
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.instance }} restarted {{ $value }} times in 30 minutes.

  - name: tripcast-stream
    rules:
      # A backlog that is decreasing, as after a replay, needs no action.
      - alert: TripcastLagNotDecreasing
        expr: |
          sum by (namespace) (tripcast_lag) > 100000
          unless sum by (namespace) (tripcast_lag) < sum by (namespace) (tripcast_lag offset 10m)
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The lag is {{ $value | humanize }} offsets, and is not decreasing.

      - alert: TripcastDelayHigh
        expr: histogram_quantile(0.99, sum by (namespace, le) (rate(tripcast_delay_seconds_bucket[5m]))) > 5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The 99th percentile of the delay from event to list exceeds 5 s.

      # increase() misses a count that precedes a worker's first scrape, which the second operand of `or` detects.
      - alert: TripcastInputLost
        expr: |
          increase(tripcast_skipped_offsets_total[1h]) > 0
          or (tripcast_skipped_offsets_total > 0 unless tripcast_skipped_offsets_total offset 1h)
        labels: { severity: critical }
        annotations:
          summary: Retention removed input before worker {{ $labels.instance }} read it.

      - alert: TripcastOversizedLists
        expr: |
          increase(tripcast_oversized_lists_total[1h]) > 0
          or (tripcast_oversized_lists_total > 0 unless tripcast_oversized_lists_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.instance }} withdrew lists that exceed the feeds topic's max.message.bytes.

      - alert: TripcastDeadLettersHigh
        expr: |
          sum by (namespace) (rate(tripcast_dead_letters_total[5m]))
          > 0.01 * sum by (namespace) (
            rate(tripcast_dead_letters_total[5m]) + rate(tripcast_events_total[5m])
            + rate(tripcast_filtered_total[5m]) + rate(tripcast_requests_total[5m])
          )
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: More than 1% of input records are dead-lettered.

  - name: tripcast-models
    rules:
      - alert: TripcastFallbackShareHigh
        expr: |
          sum by (namespace) (rate(tripcast_fallback_lists_total[5m]))
          / sum by (namespace) (rate(tripcast_lists_total[5m])) > 0.5
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of lists are not personalised."

      - alert: TripcastModelStale
        expr: max by (namespace) (tripcast_model_age_seconds{role="live"}) > 3 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A worker's live model is more than 3 days old.

      - alert: TripcastModelRefused
        expr: |
          increase(tripcast_refused_models_total[1h]) > 0
          or (tripcast_refused_models_total > 0 unless tripcast_refused_models_total offset 1h)
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.instance }} could not load a model or the pointer file.

      - alert: TripcastModelStoreDown
        expr: tripcast_model_store_up == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Worker {{ $labels.instance }} cannot read the models' object store.

      - alert: TripcastModelVersionsDiffer
        expr: count by (namespace) (count by (namespace, version) (tripcast_model_age_seconds{role="live"})) > 1
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: Workers serve {{ $value }} different live models.

  - name: tripcast-http
    rules:
      # A failing probe is also a 503, and a forwarded request is counted by two workers.
      - alert: TripcastHttpErrorsHigh
        expr: |
          sum by (namespace) (rate(tripcast_http_requests_total{route=~"/v1/.*", forwarded="false", status=~"5..|429"}[5m]))
          / sum by (namespace) (rate(tripcast_http_requests_total{route=~"/v1/.*", forwarded="false"}[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of API requests fail or are rate-limited."

      - alert: TripcastHttpLatencyHigh
        expr: |
          histogram_quantile(0.99, sum by (namespace, le) (
            rate(tripcast_http_request_duration_seconds_bucket{route=~".*/(recommendations|similar)", forwarded="false"}[5m])
          )) > 0.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The 99th percentile of the duration of list requests exceeds 0.5 s.

# promtool test rules deploy/prometheus/alerts.test.yml
# A case with no exp_alerts expects none, and exp_alerts lists every firing alert.
rule_files: [alerts.yml]
tests:
  - name: readiness
    interval: 1m
    input_series:
      - { series: 'tripcast_ready{namespace="failed", instance="a"}', values: 0x20 }
      - { series: 'tripcast_ready{namespace="healthy", instance="b"}', values: 1x20 }
      - { series: 'tripcast_ready{namespace="healthy", instance="restoring"}', values: 1x9 0x10 }
    alert_rule_test:
      - { alertname: TripcastNoReadyWorker, eval_time: 4m }
      - alertname: TripcastNoReadyWorker
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: failed }
            exp_annotations: { summary: No worker is ready. }
      - { alertname: TripcastWorkerNotReady, eval_time: 14m }
      - alertname: TripcastWorkerNotReady
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: failed, instance: a }
            exp_annotations: { summary: Worker a is not ready. }

  - name: no worker can be scraped
    interval: 1m
    input_series:
      - { series: 'up{job="tripcast", instance="a"}', values: 0x10 }
      - { series: 'up{job="other", instance="b"}', values: 0x10 }
    alert_rule_test:
      - alertname: TripcastNoReadyWorker
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: No worker is ready. }
      - { alertname: TripcastWorkerDown, eval_time: 4m }
      - alertname: TripcastWorkerDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: { severity: warning, job: tripcast, instance: a }
            exp_annotations: { summary: Worker a cannot be scraped. }

  - name: restarts
    interval: 1m
    input_series:
      - { series: 'process_start_time_seconds{job="tripcast", instance="a"}', values: 1x4 2x4 3x4 4x9 }
      - { series: 'process_start_time_seconds{job="tripcast", instance="upgraded"}', values: 1x4 2x19 }
    alert_rule_test:
      - { alertname: TripcastWorkerRestarting, eval_time: 12m }
      - alertname: TripcastWorkerRestarting
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, job: tripcast, instance: a }
            exp_annotations: { summary: Worker a restarted 3 times in 30 minutes. }

  - name: lag
    interval: 1m
    input_series:
      - { series: 'tripcast_lag{namespace="growing", instance="a"}', values: 60000+1000x30 }
      - { series: 'tripcast_lag{namespace="growing", instance="b"}', values: 60000x30 }
      - { series: 'tripcast_lag{namespace="decreasing"}', values: 900000-1000x30 }
      - { series: 'tripcast_lag{namespace="small"}', values: 0+1000x30 }
    alert_rule_test:
      - { alertname: TripcastLagNotDecreasing, eval_time: 14m }
      - alertname: TripcastLagNotDecreasing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: growing }
            exp_annotations: { summary: "The lag is 150k offsets, and is not decreasing." }

  - name: delay
    interval: 1m
    input_series:
      - { series: 'tripcast_delay_seconds_bucket{namespace="slow", le="5.0"}', values: 0+980x20 }
      - { series: 'tripcast_delay_seconds_bucket{namespace="slow", le="10.0"}', values: 0+1000x20 }
      - { series: 'tripcast_delay_seconds_bucket{namespace="slow", le="+Inf"}', values: 0+1000x20 }
      - { series: 'tripcast_delay_seconds_bucket{namespace="fast", le="5.0"}', values: 0+995x20 }
      - { series: 'tripcast_delay_seconds_bucket{namespace="fast", le="10.0"}', values: 0+1000x20 }
      - { series: 'tripcast_delay_seconds_bucket{namespace="fast", le="+Inf"}', values: 0+1000x20 }
    alert_rule_test:
      - { alertname: TripcastDelayHigh, eval_time: 10m }
      - alertname: TripcastDelayHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: slow }
            exp_annotations: { summary: The 99th percentile of the delay from event to list exceeds 5 s. }

  # Worker a counts at minute 65, and worker b before its first scrape. Each alert resolves after an hour.
  - name: counters that must stay constant
    interval: 1m
    input_series:
      - { series: 'tripcast_skipped_offsets_total{instance="a"}', values: &counted_later 0x64 7x70 }
      - { series: 'tripcast_skipped_offsets_total{instance="b"}', values: &counted_at_start _x65 7x70 }
      - { series: 'tripcast_oversized_lists_total{instance="a"}', values: *counted_later }
      - { series: 'tripcast_oversized_lists_total{instance="b"}', values: *counted_at_start }
      - { series: 'tripcast_refused_models_total{instance="a"}', values: *counted_later }
      - { series: 'tripcast_refused_models_total{instance="b"}', values: *counted_at_start }
    alert_rule_test:
      - { alertname: TripcastInputLost, eval_time: 30m }
      - { alertname: TripcastInputLost, eval_time: 130m }
      - alertname: TripcastInputLost
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: critical, instance: a }
            exp_annotations: { summary: Retention removed input before worker a read it. }
          - exp_labels: { severity: critical, instance: b }
            exp_annotations: { summary: Retention removed input before worker b read it. }
      - { alertname: TripcastOversizedLists, eval_time: 130m }
      - alertname: TripcastOversizedLists
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Worker a withdrew lists that exceed the feeds topic's max.message.bytes. }
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: Worker b withdrew lists that exceed the feeds topic's max.message.bytes. }
      - { alertname: TripcastModelRefused, eval_time: 130m }
      - alertname: TripcastModelRefused
        eval_time: 70m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Worker a could not load a model or the pointer file. }
          - exp_labels: { severity: warning, instance: b }
            exp_annotations: { summary: Worker b could not load a model or the pointer file. }

  - name: dead letters
    interval: 1m
    input_series:
      - { series: 'tripcast_dead_letters_total{namespace="invalid"}', values: 0+20x20 }
      - { series: 'tripcast_events_total{namespace="invalid"}', values: 0+1000x20 }
      - { series: 'tripcast_filtered_total{namespace="invalid"}', values: 0x20 }
      - { series: 'tripcast_requests_total{namespace="invalid"}', values: 0x20 }
      - { series: 'tripcast_dead_letters_total{namespace="valid"}', values: 0+20x20 }
      - { series: 'tripcast_events_total{namespace="valid"}', values: 0+1000x20 }
      - { series: 'tripcast_filtered_total{namespace="valid"}', values: 0+600x20 }
      - { series: 'tripcast_requests_total{namespace="valid"}', values: 0+600x20 }
    alert_rule_test:
      - { alertname: TripcastDeadLettersHigh, eval_time: 10m }
      - alertname: TripcastDeadLettersHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: invalid }
            exp_annotations: { summary: More than 1% of input records are dead-lettered. }

  - name: fallback lists
    interval: 1m
    input_series:
      - { series: 'tripcast_fallback_lists_total{namespace="high"}', values: 0+60x40 }
      - { series: 'tripcast_lists_total{namespace="high"}', values: 0+100x40 }
      - { series: 'tripcast_fallback_lists_total{namespace="low"}', values: 0+40x40 }
      - { series: 'tripcast_lists_total{namespace="low"}', values: 0+100x40 }
      - { series: 'tripcast_fallback_lists_total{namespace="idle"}', values: 9x40 }
      - { series: 'tripcast_lists_total{namespace="idle"}', values: 9x40 }
    alert_rule_test:
      - { alertname: TripcastFallbackShareHigh, eval_time: 20m }
      - alertname: TripcastFallbackShareHigh
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: high }
            exp_annotations: { summary: 60% of lists are not personalised. }

  - name: models
    interval: 1m
    input_series:
      - { series: 'tripcast_model_age_seconds{namespace="stale", instance="a", role="live", version="1"}', values: 300000x20 }
      - { series: 'tripcast_model_age_seconds{namespace="stale", instance="b", role="live", version="2"}', values: 9000x20 }
      - { series: 'tripcast_model_age_seconds{namespace="fresh", instance="a", role="live", version="2"}', values: 200000x20 }
      - { series: 'tripcast_model_age_seconds{namespace="fresh", instance="b", role="live", version="2"}', values: 200000x20 }
      - { series: 'tripcast_model_age_seconds{namespace="fresh", instance="b", role="challenger", version="1"}', values: 300000x20 }
    alert_rule_test:
      - { alertname: TripcastModelStale, eval_time: 10m }
      - alertname: TripcastModelStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: stale }
            exp_annotations: { summary: A worker's live model is more than 3 days old. }
      - { alertname: TripcastModelVersionsDiffer, eval_time: 10m }
      - alertname: TripcastModelVersionsDiffer
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: stale }
            exp_annotations: { summary: Workers serve 2 different live models. }

  - name: object store
    interval: 1m
    input_series:
      - { series: 'tripcast_model_store_up{instance="a"}', values: 0x20 }
      - { series: 'tripcast_model_store_up{instance="recovered"}', values: 0x9 1x10 }
    alert_rule_test:
      - { alertname: TripcastModelStoreDown, eval_time: 14m }
      - alertname: TripcastModelStoreDown
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, instance: a }
            exp_annotations: { summary: Worker a cannot read the models' object store. }

  - name: HTTP errors
    interval: 1m
    input_series:
      - { series: 'tripcast_http_requests_total{namespace="failing", route="/v1/items", forwarded="false", status="200"}', values: 0+90x20 }
      - { series: 'tripcast_http_requests_total{namespace="failing", route="/v1/items", forwarded="false", status="503"}', values: 0+5x20 }
      - { series: 'tripcast_http_requests_total{namespace="failing", route="/v1/items", forwarded="false", status="429"}', values: 0+5x20 }
      - { series: 'tripcast_http_requests_total{namespace="healthy", route="/v1/users", forwarded="false", status="404"}', values: 0+96x20 }
      - { series: 'tripcast_http_requests_total{namespace="healthy", route="/v1/users", forwarded="false", status="503"}', values: 0+4x20 }
      - { series: 'tripcast_http_requests_total{namespace="healthy", route="/v1/users", forwarded="true", status="503"}', values: 0+4x20 }
      - { series: 'tripcast_http_requests_total{namespace="healthy", route="/ready", forwarded="false", status="503"}', values: 0+12x20 }
    alert_rule_test:
      - { alertname: TripcastHttpErrorsHigh, eval_time: 5m }
      - alertname: TripcastHttpErrorsHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: failing }
            exp_annotations: { summary: 10% of API requests fail or are rate-limited. }

  - name: HTTP latency
    interval: 1m
    input_series:
      - { series: 'tripcast_http_request_duration_seconds_bucket{namespace="lists", route="/v1/recommendations", forwarded="false", le="0.5"}', values: 0+90x20 }
      - { series: 'tripcast_http_request_duration_seconds_bucket{namespace="lists", route="/v1/recommendations", forwarded="false", le="1.0"}', values: 0+100x20 }
      - { series: 'tripcast_http_request_duration_seconds_bucket{namespace="lists", route="/v1/recommendations", forwarded="false", le="+Inf"}', values: 0+100x20 }
      - { series: 'tripcast_http_request_duration_seconds_bucket{namespace="status", route="/v1/models", forwarded="false", le="1.0"}', values: 0+90x20 }
      - { series: 'tripcast_http_request_duration_seconds_bucket{namespace="status", route="/v1/models", forwarded="false", le="+Inf"}', values: 0+100x20 }
    alert_rule_test:
      - { alertname: TripcastHttpLatencyHigh, eval_time: 10m }
      - alertname: TripcastHttpLatencyHigh
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: lists }
            exp_annotations: { summary: The 99th percentile of the duration of list requests exceeds 0.5 s. }

# For `promtool test rules`. Each alert fires for the instance "bad", and not for the instance "good".
rule_files: [alerts.yml]
evaluation_interval: 30s
tests:
  # One failed scrape is no outage.
  - interval: 30s
    input_series:
      - {series: 'up{instance="bad",job="tickmesh"}', values: 0x20}
      - {series: 'up{instance="good",job="tickmesh"}', values: 1x19 0}
    alert_rule_test:
      - alertname: TickmeshDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical, job: tickmesh}
            exp_annotations: {summary: "bad does not answer. Read its log."}

  - interval: 30s
    input_series:
      - {series: 'tickmesh_ticks_total{instance="bad"}', values: 0+1800x10 18000x10}
      - {series: 'tickmesh_ticks_total{instance="good"}', values: 0+1800x20}
    alert_rule_test:
      - alertname: TickmeshStalled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad has ended no tick for a minute. Restart it."}

  # A draining server is not ready on purpose.
  - interval: 30s
    input_series:
      - {series: 'tickmesh_ready{instance="bad"}', values: 0x20}
      - {series: 'tickmesh_draining{instance="bad"}', values: 0x20}
      - {series: 'tickmesh_ready{instance="good"}', values: 0x20}
      - {series: 'tickmesh_draining{instance="good"}', values: 1x20}
    alert_rule_test:
      - alertname: TickmeshNotReady
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad is not ready. /readyz gives the cause."}

  # 5% of the ticks are late on bad, and 0.5% on good.
  - interval: 30s
    input_series:
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="bad",le="0.0125"}', values: 0+950x20}
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="bad",le="0.0167"}', values: 0+950x20}
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="bad",le="0.05"}', values: 0+1000x20}
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="bad",le="+Inf"}', values: 0+1000x20}
      - {series: 'tickmesh_tick_period_seconds{instance="bad"}', values: 0.01667x20}
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="good",le="0.0125"}', values: 0+995x20}
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="good",le="0.0167"}', values: 0+995x20}
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="good",le="0.05"}', values: 0+1000x20}
      - {series: 'tickmesh_tick_latency_seconds_bucket{instance="good",le="+Inf"}', values: 0+1000x20}
      - {series: 'tickmesh_tick_period_seconds{instance="good"}', values: 0.01667x20}
    alert_rule_test:
      - alertname: TickmeshTicksLate
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Over 1% of the ticks of bad are late. Profile it, or add workers."}

  # A minute of overload passes.
  - interval: 30s
    input_series:
      - {series: 'tickmesh_ticks_shedding_total{instance="bad"}', values: 0+100x20}
      - {series: 'tickmesh_ticks_shedding_total{instance="good"}', values: 0x18 100 200}
    alert_rule_test:
      - alertname: TickmeshOverloaded
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad sheds detail to keep up. Profile it, or add workers."}

  - interval: 30s
    input_series:
      - {series: 'tickmesh_players{instance="bad",worker="0"}', values: 50x20}
      - {series: 'tickmesh_players{instance="bad",worker="1"}', values: 45x20}
      - {series: 'tickmesh_max_clients{instance="bad"}', values: 100x20}
      - {series: 'tickmesh_players{instance="good",worker="0"}', values: 50x20}
      - {series: 'tickmesh_players{instance="good",worker="1"}', values: 35x20}
      - {series: 'tickmesh_max_clients{instance="good"}', values: 100x20}
    alert_rule_test:
      - alertname: TickmeshNearlyFull
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad has over 90% of its max_clients."}

  - interval: 30s
    input_series:
      - {series: 'tickmesh_state_not_saving{instance="bad"}', values: 1x20}
      - {series: 'tickmesh_state_not_saving{instance="good"}', values: 0x19 1}
    alert_rule_test:
      - alertname: TickmeshStateNotSaving
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad cannot write its state directory, so a crash would lose progress."}

  - interval: 30s
    input_series:
      - {series: 'tickmesh_recording_stopped{instance="bad"}', values: 0x19 1}
      - {series: 'tickmesh_recording_stopped{instance="good"}', values: 0x20}
    alert_rule_test:
      - alertname: TickmeshRecordingStopped
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "bad has stopped recording. Check its disk."}

  # A queue that moves is not stuck.
  - interval: 30s
    input_series:
      - {series: 'tickmesh_outbox_waiting{instance="bad"}', values: 5x20}
      - {series: 'tickmesh_outbox_stored_total{instance="bad"}', values: 7x20}
      - {series: 'tickmesh_outbox_waiting{instance="good"}', values: 5x20}
      - {series: 'tickmesh_outbox_stored_total{instance="good"}', values: 7+3x20}
    alert_rule_test:
      - alertname: TickmeshOutboxStuck
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "The game's storage takes no outbox items from bad. Check the database."}

  # An old rejection no longer counts.
  - interval: 30s
    input_series:
      - {series: 'tickmesh_outbox_rejected_total{instance="bad"}', values: 0x15 1x4}
      - {series: 'tickmesh_outbox_rejected_total{instance="good"}', values: 1x20}
    alert_rule_test:
      - alertname: TickmeshOutboxRejected
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "The game's storage has rejected outbox items of bad. Read its log."}

  - interval: 30s
    input_series:
      - {series: 'tickmesh_desyncs_total{instance="bad"}', values: 0x15 1x4}
      - {series: 'tickmesh_desyncs_total{instance="good"}', values: 1x20}
    alert_rule_test:
      - alertname: TickmeshDesyncs
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: warning}
            exp_annotations: {summary: "Clients of bad hold states that differ from the server's."}

  - interval: 30s
    input_series:
      - {series: 'tickmesh_mesh_link_up{instance="bad",node="east"}', values: 0x20}
      - {series: 'tickmesh_mesh_link_up{instance="good",node="east"}', values: 1x19 0}
    alert_rule_test:
      - alertname: TickmeshMeshLinkDown
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical, node: east}
            exp_annotations: {summary: "bad cannot reach node east, so nothing crosses to it."}

  # A restore of one minute is in time.
  - interval: 30s
    input_series:
      - {series: 'tickmesh_mesh_nodes_restoring{instance="bad"}', values: 1x20}
      - {series: 'tickmesh_mesh_nodes_restoring{instance="good"}', values: 0x18 1 1}
    alert_rule_test:
      - alertname: TickmeshMeshNotRestored
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: bad, severity: critical}
            exp_annotations: {summary: "bad waits for a stopped node to be restored. Check that node's directory."}

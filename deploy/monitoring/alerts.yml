# Prometheus alert rules for tickmesh. They expect a scrape job named tickmesh, with an interval of at most 30 s.
groups:
  - name: tickmesh
    rules:
      - alert: TickmeshDown
        expr: up{job="tickmesh"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer. Read its log."

      - alert: TickmeshStalled
        expr: rate(tickmesh_ticks_total[1m]) == 0
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has ended no tick for a minute. Restart it."

      - alert: TickmeshNotReady
        expr: tickmesh_ready == 0 unless tickmesh_draining == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is not ready. /readyz gives the cause."

      - alert: TickmeshTicksLate
        expr: histogram_quantile(0.99, rate(tickmesh_tick_latency_seconds_bucket[2m])) > tickmesh_tick_period_seconds
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the ticks of {{ $labels.instance }} are late. Profile it, or add workers."

      - alert: TickmeshOverloaded
        expr: rate(tickmesh_ticks_shedding_total[1m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} sheds detail to keep up. Profile it, or add workers."

      - alert: TickmeshNearlyFull
        expr: sum without (worker) (tickmesh_players) > 0.9 * tickmesh_max_clients
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has over 90% of its max_clients."

      - alert: TickmeshStateNotSaving
        expr: tickmesh_state_not_saving == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write its state directory, so a crash would lose progress."

      - alert: TickmeshRecordingStopped
        expr: tickmesh_recording_stopped == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has stopped recording. Check its disk."

      - alert: TickmeshOutboxStuck
        expr: tickmesh_outbox_waiting > 0 and rate(tickmesh_outbox_stored_total[2m]) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The game's storage takes no outbox items from {{ $labels.instance }}. Check the database."

      - alert: TickmeshOutboxRejected
        expr: increase(tickmesh_outbox_rejected_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "The game's storage has rejected outbox items of {{ $labels.instance }}. Read its log."

      - alert: TickmeshDesyncs
        expr: increase(tickmesh_desyncs_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Clients of {{ $labels.instance }} hold states that differ from the server's."

      - alert: TickmeshMeshLinkDown
        expr: tickmesh_mesh_link_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot reach node {{ $labels.node }}, so nothing crosses to it."

      - alert: TickmeshMeshNotRestored
        expr: tickmesh_mesh_nodes_restoring > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} waits for a stopped node to be restored. Check that node's directory."

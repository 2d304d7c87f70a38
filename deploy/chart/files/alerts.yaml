# Prometheus reads this file as it is. The chart narrows each job="matlane" to its own release.
groups:
  - name: matlane
    rules:
      - alert: MatlaneDown
        expr: absent(up{job="matlane"} == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No replica is up.

      - alert: MatlaneReplicaDown
        expr: up{job="matlane"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot be scraped."

      # Bad input, refusals and deadlines are not the server's failures.
      - alert: MatlaneCallsFailing
        expr: >-
          sum by (namespace, job)
          (rate(matlane_calls_total{job="matlane",status=~"INTERNAL|UNKNOWN|UNAVAILABLE"}[5m]))
          / sum by (namespace, job) (rate(matlane_calls_total{job="matlane"}[5m])) > 0.01
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls fail in the server. See its log."

      - alert: MatlaneCallsRefused
        expr: >-
          sum by (namespace, job)
          (rate(matlane_calls_total{job="matlane",status="RESOURCE_EXHAUSTED"}[5m]))
          / sum by (namespace, job) (rate(matlane_calls_total{job="matlane"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls are refused. Add memory or replicas."

      - alert: MatlaneQueueSlow
        expr: >-
          histogram_quantile(0.99, sum by (namespace, job, instance, le)
          (rate(matlane_queue_seconds_bucket{job="matlane"}[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of calls wait more than a second on {{ $labels.instance }}."

      # A CPU server's device limit is 0.
      - alert: MatlaneMemoryNearLimit
        expr: >-
          matlane_memory_in_use_bytes{job="matlane"}
          / (matlane_memory_limit_bytes{job="matlane"} > 0) > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its {{ $labels.memory }} memory limit."

      - alert: MatlaneResidentsNearLimit
        expr: >-
          matlane_resident_bytes{job="matlane"} / matlane_resident_limit_bytes{job="matlane"} > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has little room for more resident tensors."

      - alert: MatlaneTeamNearQuota
        expr: >-
          matlane_team_memory_in_use_bytes{job="matlane"}
          / matlane_team_memory_quota_bytes{job="matlane"} > 0.9
        for: 10m
        labels: {severity: info}
        annotations:
          summary: "Team {{ $labels.team }} is near its memory quota on {{ $labels.instance }}."

      # Tokens have stopped, or old TLS files or tensors are in use. The next start will fail.
      - alert: MatlaneReloadFailed
        expr: matlane_reload_failing{job="matlane"} == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot reload a file ({{ $labels.source }}). See its log."

      - alert: MatlaneNotServing
        expr: matlane_healthy{job="matlane"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "A part of {{ $labels.instance }} has stopped working. Its log says which."

      # A client that gets no lane is still served.
      - alert: MatlaneConnectionsNearLimit
        expr: matlane_connections{job="matlane",port!="lanes"} / matlane_connections_limit{job="matlane"} > 0.9
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is near its limit on connections for {{ $labels.port }}."

      # The results are right, but come by a slower route.
      - alert: MatlaneRouteRefused
        expr: matlane_route_refusals_total{job="matlane"} > 0
        labels: {severity: info}
        annotations:
          summary: "A GPU library refused {{ $labels.route }} on {{ $labels.instance }}."

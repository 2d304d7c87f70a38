# For `promtool test rules`. Samples are a minute apart, and each alert is seen quiet and firing.
rule_files: [../../deploy/chart/files/alerts.yaml]
tests:
  - name: one replica goes, and then the other
    interval: 1m
    input_series:
      - series: up{job="matlane",instance="a"}
        values: 1x4 0x30
      - series: up{job="matlane",instance="b"}
        values: 1x19 0x15
      - series: up{job="other",instance="c"}
        values: 1x35
    alert_rule_test:
      - {eval_time: 8m, alertname: MatlaneReplicaDown}
      - eval_time: 11m
        alertname: MatlaneReplicaDown
        exp_alerts:
          - exp_labels: {severity: warning, job: matlane, instance: a}
            exp_annotations:
              summary: a cannot be scraped.
      - {eval_time: 19m, alertname: MatlaneDown}
      - eval_time: 23m
        alertname: MatlaneDown
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No replica is up.

  - name: callers' mistakes and a few refusals are no cause for alarm
    interval: 1m
    input_series:
      - series: matlane_calls_total{job="matlane",instance="a",status="OK"}
        values: 0+500x30
      - series: matlane_calls_total{job="matlane",instance="a",status="INVALID_ARGUMENT"}
        values: 0+455x30
      - series: matlane_calls_total{job="matlane",instance="a",status="RESOURCE_EXHAUSTED"}
        values: 0+40x30
      - series: matlane_calls_total{job="matlane",instance="a",status="INTERNAL"}
        values: 0+5x30
    alert_rule_test:
      - {eval_time: 30m, alertname: MatlaneCallsFailing}
      - {eval_time: 30m, alertname: MatlaneCallsRefused}

  - name: calls fail on one replica, and are refused on another
    interval: 1m
    input_series:
      - series: matlane_calls_total{job="matlane",instance="a",status="OK"}
        values: 0+88x30
      - series: matlane_calls_total{job="matlane",instance="a",status="INTERNAL"}
        values: 0+2x30
      - series: matlane_calls_total{job="matlane",instance="b",status="RESOURCE_EXHAUSTED"}
        values: 0+10x30
    alert_rule_test:
      - {eval_time: 9m, alertname: MatlaneCallsFailing}
      - eval_time: 20m
        alertname: MatlaneCallsFailing
        exp_alerts:
          - exp_labels: {severity: critical, job: matlane}
            exp_annotations:
              summary: 2% of calls fail in the server. See its log.
      - eval_time: 20m
        alertname: MatlaneCallsRefused
        exp_alerts:
          - exp_labels: {severity: warning, job: matlane}
            exp_annotations:
              summary: 10% of calls are refused. Add memory or replicas.

  - name: 2% of calls wait long on one replica, and 0.5% on another
    interval: 1m
    input_series:
      - series: matlane_queue_seconds_bucket{job="matlane",instance="a",le="1"}
        values: 0+980x30
      - series: matlane_queue_seconds_bucket{job="matlane",instance="a",le="3"}
        values: 0+1000x30
      - series: matlane_queue_seconds_bucket{job="matlane",instance="a",le="+Inf"}
        values: 0+1000x30
      - series: matlane_queue_seconds_bucket{job="matlane",instance="b",le="1"}
        values: 0+995x30
      - series: matlane_queue_seconds_bucket{job="matlane",instance="b",le="3"}
        values: 0+1000x30
      - series: matlane_queue_seconds_bucket{job="matlane",instance="b",le="+Inf"}
        values: 0+1000x30
    alert_rule_test:
      - {eval_time: 9m, alertname: MatlaneQueueSlow}
      - eval_time: 20m
        alertname: MatlaneQueueSlow
        exp_alerts:
          - exp_labels: {severity: warning, job: matlane, instance: a}
            exp_annotations:
              summary: Over 1% of calls wait more than a second on a.

  - name: memory fills, on a server without a GPU
    interval: 1m
    input_series:
      - series: matlane_memory_in_use_bytes{job="matlane",instance="a",memory="host"}
        values: 85x14 95x15
      - series: matlane_memory_limit_bytes{job="matlane",instance="a",memory="host"}
        values: 100x30
      - series: matlane_memory_in_use_bytes{job="matlane",instance="a",memory="device"}
        values: 1x30
      - series: matlane_memory_limit_bytes{job="matlane",instance="a",memory="device"}
        values: 0x30
      - series: matlane_resident_bytes{job="matlane",instance="a"}
        values: 60x14 70x15
      - series: matlane_resident_limit_bytes{job="matlane",instance="a"}
        values: 75x30
      - series: matlane_team_memory_in_use_bytes{job="matlane",instance="a",team="search"}
        values: 40x14 49x15
      - series: matlane_team_memory_quota_bytes{job="matlane",instance="a",team="search"}
        values: 50x30
    alert_rule_test:
      - {eval_time: 20m, alertname: MatlaneMemoryNearLimit}
      - {eval_time: 20m, alertname: MatlaneResidentsNearLimit}
      - {eval_time: 20m, alertname: MatlaneTeamNearQuota}
      - eval_time: 26m
        alertname: MatlaneMemoryNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: matlane, instance: a, memory: host}
            exp_annotations:
              summary: a is near its host memory limit.
      - eval_time: 26m
        alertname: MatlaneResidentsNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: matlane, instance: a}
            exp_annotations:
              summary: a has little room for more resident tensors.
      - eval_time: 26m
        alertname: MatlaneTeamNearQuota
        exp_alerts:
          - exp_labels: {severity: info, job: matlane, instance: a, team: search}
            exp_annotations:
              summary: Team search is near its memory quota on a.

  - name: a reload fails for a moment, and another for two hours
    interval: 1m
    input_series:
      - series: matlane_reload_failing{job="matlane",instance="a",source="tls"}
        values: 0x4 1 0x130
      - series: matlane_reload_failing{job="matlane",instance="a",source="tokens"}
        values: 0x9 1x120 0x5
    alert_rule_test:
      - {eval_time: 5m, alertname: MatlaneReloadFailed}
      - eval_time: 125m
        alertname: MatlaneReloadFailed
        exp_alerts:
          - exp_labels: {severity: warning, job: matlane, instance: a, source: tokens}
            exp_annotations:
              summary: a cannot reload a file (tokens). See its log.
      - {eval_time: 132m, alertname: MatlaneReloadFailed}

  - name: connections fill, a route is refused and a thread sticks
    interval: 1m
    input_series:
      - series: matlane_connections{job="matlane",instance="a",port="calls"}
        values: 600x14 760x15
      - series: matlane_connections_limit{job="matlane",instance="a",port="calls"}
        values: 768x30
      - series: matlane_connections{job="matlane",instance="a",port="lanes"}
        values: 64x30
      - series: matlane_connections_limit{job="matlane",instance="a",port="lanes"}
        values: 64x30
      - series: matlane_route_refusals_total{job="matlane",instance="a",route="r"}
        values: 0x14 1x15
      - series: matlane_healthy{job="matlane",instance="a"}
        values: 1x14 0x15
    alert_rule_test:
      - {eval_time: 14m, alertname: MatlaneConnectionsNearLimit}
      - {eval_time: 14m, alertname: MatlaneRouteRefused}
      - {eval_time: 14m, alertname: MatlaneNotServing}
      - eval_time: 26m
        alertname: MatlaneConnectionsNearLimit
        exp_alerts:
          - exp_labels: {severity: warning, job: matlane, instance: a, port: calls}
            exp_annotations:
              summary: a is near its limit on connections for calls.
      - eval_time: 26m
        alertname: MatlaneRouteRefused
        exp_alerts:
          - exp_labels: {severity: info, job: matlane, instance: a, route: r}
            exp_annotations:
              summary: A GPU library refused r on a.
      - eval_time: 26m
        alertname: MatlaneNotServing
        exp_alerts:
          - exp_labels: {severity: critical, job: matlane, instance: a}
            exp_annotations:
              summary: A part of a has stopped working. Its log says which.

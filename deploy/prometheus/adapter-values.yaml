# Values for the prometheus-adapter chart. They give each pod the metric that Matlane's autoscaler
# follows: the mean time that its calls waited for the device, which is 0 if there were none.
rules:
  custom:
    - seriesQuery: matlane_queue_seconds_sum{namespace!="",pod!=""}
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      name:
        as: matlane_mean_queue_seconds
      metricsQuery: >-
        sum by (<<.GroupBy>>) (rate(matlane_queue_seconds_sum{<<.LabelMatchers>>}[2m]))
        / clamp_min(
        sum by (<<.GroupBy>>) (rate(matlane_queue_seconds_count{<<.LabelMatchers>>}[2m])), 1e-9)

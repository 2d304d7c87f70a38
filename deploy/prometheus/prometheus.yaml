global:
  scrape_interval: 15s
  evaluation_interval: 15s
rule_files: [alerts.yaml]
scrape_configs:
  # The alert rules select this job by name.
  - job_name: matlane
    static_configs:
      - targets: ["matlane:9464"]

apiVersion: 1
providers:
  - name: Matlane
    type: file
    options:
      path: /etc/grafana/dashboards

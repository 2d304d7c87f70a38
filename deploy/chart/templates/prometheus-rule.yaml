{{- if .Values.prometheusRule.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "matlane.metadata" . | nindent 2 }}
    {{- with .Values.prometheusRule.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  {{- /* The Operator names a ServiceMonitor's job after the Service. */}}
  {{- $release := printf "job=%q,namespace=%q" (include "matlane.name" .) .Release.Namespace }}
  {{- .Files.Get "files/alerts.yaml" | replace "job=\"matlane\"" $release | fromYaml | toYaml | nindent 2 }}
{{- end }}

{{- /* What the schema cannot say, or cannot say clearly. */ -}}
{{- if and .Values.tls.clientCaSecretName (not .Values.tls.secretName) }}
{{- fail "tls.clientCaSecretName needs tls.secretName" }}
{{- end }}
{{- if and .Values.preload.folder (not .Values.preload.volume) }}
{{- fail "preload.folder needs preload.volume" }}
{{- end }}
{{- if and .Values.prometheusRule.enabled (not .Values.serviceMonitor.enabled) }}
{{- fail "prometheusRule.enabled needs serviceMonitor.enabled, whose labels the rules select" }}
{{- end }}
{{- if gt (int .Values.autoscaling.minReplicas) (int .Values.autoscaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is more than autoscaling.maxReplicas" }}
{{- end }}
{{- range .Values.extraArgs }}
{{- if regexMatch "^--(listen|metrics-listen|health-listen|shutdown-grace|drain-timeout)(=|$)" . }}
{{- fail (printf "extraArgs has %s, but the chart sets that flag to match the pod's ports, probes and shutdown values" .) }}
{{- end }}
{{- end }}

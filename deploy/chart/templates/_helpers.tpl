{{- define "matlane.name" -}}
{{- $name := ternary .Release.Name (printf "%s-matlane" .Release.Name) (contains "matlane" .Release.Name) -}}
{{- $name | replace "." "-" | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "matlane.selector" -}}
app.kubernetes.io/name: matlane
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "matlane.labels" -}}
{{ include "matlane.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "matlane.metadata" -}}
name: {{ include "matlane.name" . }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "matlane.labels" . | nindent 2 }}
{{- end }}

{{/* The port for health checks has no TLS, which a kubelet's probe cannot speak. */}}
{{- define "matlane.probe" -}}
grpc: {port: 50052, service: matlane.v1.TensorService}
timeoutSeconds: 5
{{- end }}

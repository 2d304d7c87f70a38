{{- $gpu := .Values.gpu.enabled }}
{{- $stopSeconds := add .Values.shutdown.graceSeconds .Values.shutdown.drainSeconds 5 }}
{{- $resources := deepCopy .Values.resources }}
{{- $tolerations := .Values.tolerations }}
{{- if $gpu }}
{{- $_ := set $resources.limits .Values.gpu.resource 1 }}
{{- $tolerations = append $tolerations (dict "key" .Values.gpu.resource "operator" "Exists" "effect" "NoSchedule") }}
{{- end }}

{{- $env := dict
  "MATLANE_LISTEN" "0.0.0.0:50051"
  "MATLANE_HEALTH_LISTEN" "0.0.0.0:50052"
  "MATLANE_METRICS_LISTEN" "0.0.0.0:9464"
  "MATLANE_DEVICE" (ternary "cuda" "cpu" $gpu)
  "MATLANE_LOG_FORMAT" "json"
  "MATLANE_SHUTDOWN_GRACE" (printf "%ds" (int .Values.shutdown.graceSeconds))
  "MATLANE_DRAIN_TIMEOUT" (printf "%ds" (int .Values.shutdown.drainSeconds)) }}
{{- /* Each is mounted whole at /etc/matlane/NAME: a subPath would never see an update. */}}
{{- $volumes := dict }}
{{- with .Values.tls.secretName }}
{{- $_ := set $volumes "tls" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $env "MATLANE_TLS_CERT" "/etc/matlane/tls/tls.crt" }}
{{- $_ := set $env "MATLANE_TLS_KEY" "/etc/matlane/tls/tls.key" }}
{{- end }}
{{- with .Values.tls.clientCaSecretName }}
{{- $_ := set $volumes "client-ca" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $env "MATLANE_TLS_CLIENT_CA" "/etc/matlane/client-ca/ca.crt" }}
{{- end }}
{{- with .Values.tokens.secretName }}
{{- $_ := set $volumes "tokens" (dict "secret" (dict "secretName" .)) }}
{{- $_ := set $env "MATLANE_TOKEN_FILE" "/etc/matlane/tokens/tokens.json" }}
{{- end }}
{{- with .Values.preload.volume }}
{{- $_ := set $volumes "preload" . }}
{{- $_ := set $env "MATLANE_PRELOAD" (printf "/etc/matlane/preload/%s" $.Values.preload.folder | clean) }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "matlane.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  # Time for clients to find a new replica before the next old one goes.
  minReadySeconds: 10
  strategy:
    {{- with .Values.strategy }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    type: RollingUpdate
    rollingUpdate:
      maxSurge: {{ ternary 0 1 $gpu }}
      maxUnavailable: {{ ternary 1 0 $gpu }}
    {{- end }}
  selector:
    matchLabels:
      {{- include "matlane.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "matlane.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      automountServiceAccountToken: false
      # They would add variables that start with MATLANE_.
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ $stopSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: matlane
          {{- $tag := .Values.image.tag | default (print .Chart.AppVersion (ternary "-cuda" "" $gpu)) }}
          image: {{ printf "%s:%s" .Values.image.repository $tag | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: {{ toJson .Values.extraArgs }}
          env:
            {{- range $name, $value := $env }}
            - {name: {{ $name }}, value: {{ quote $value }}}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: health, containerPort: 50052}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            {{- include "matlane.probe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: {{ div (add1 .Values.startupSeconds) 2 }}
          readinessProbe:
            {{- include "matlane.probe" . | nindent 12 }}
            periodSeconds: 5
            failureThreshold: 2
          # A stopping server is NOT_SERVING, so this must take longer to fail than a stop does.
          livenessProbe:
            {{- include "matlane.probe" . | nindent 12 }}
            periodSeconds: 10
            failureThreshold: {{ add (div $stopSeconds 10) 3 }}
          resources:
            {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- with $volumes }}
          volumeMounts:
            {{- range $name, $_ := . }}
            - {name: {{ $name }}, mountPath: /etc/matlane/{{ $name }}, readOnly: true}
            {{- end }}
      volumes:
        {{- range $name, $source := . }}
        - name: {{ $name }}
          {{- toYaml $source | nindent 10 }}
        {{- end }}
      {{- end }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- with .Values.runtimeClassName }}
      runtimeClassName: {{ quote . }}
      {{- end }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson $tolerations }}
      affinity: {{ toJson .Values.affinity }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "matlane.selector" . | nindent 14 }}

{{/* The parts of a pod that both modes share. */}}

{{- define "tooljail.podMetadata" -}}
{{- $files := list (include "tooljail.config" .) .Values.policies | toJson | sha256sum -}}
{{- $annotations := merge (dict "checksum/config" $files) .Values.podAnnotations -}}
{{- if .Values.metrics.enabled -}}
  {{- $scrape := dict "prometheus.io/scrape" "true" "prometheus.io/port" (toString .Values.metrics.port) -}}
  {{- $annotations = merge $annotations $scrape -}}
{{- end -}}
labels: {{ merge (include "tooljail.selector" . | fromYaml) .Values.podLabels | include "tooljail.json" }}
annotations: {{ include "tooljail.json" $annotations }}
{{- end -}}

{{- define "tooljail.podSettings" -}}
automountServiceAccountToken: false
terminationGracePeriodSeconds: {{ int .Values.terminationGracePeriodSeconds }}
nodeSelector: {{ merge (dict "kubernetes.io/os" "linux") .Values.nodeSelector | include "tooljail.json" }}
{{- range $key := list "imagePullSecrets" "tolerations" "affinity" "priorityClassName" }}
{{- with get $.Values $key }}
{{ $key }}: {{ include "tooljail.json" . }}
{{- end }}
{{- end }}
{{- end -}}

{{- define "tooljail.supervisor" -}}
name: tooljail
{{ include "tooljail.image" . }}
command: [tooljaild, --container, --socket, /run/tooljail-pod/socket, --state-dir, /var/lib/tooljail]
env:
  - {name: TOOLJAIL_SOCKET, value: /run/tooljail-pod/socket}
securityContext:
  privileged: true
  runAsUser: 0
  readOnlyRootFilesystem: true
resources: {{ include "tooljail.json" .Values.resources }}
terminationMessagePolicy: FallbackToLogsOnError
# A real call, so that a node on which jails cannot be built never gets work.
startupProbe:
  exec: {command: [tooljail, run, --tenant, probe, --workspace, /probe, --, "true"]}
  periodSeconds: 2
  timeoutSeconds: {{ mul 3 .Values.probeSeconds }}
  failureThreshold: 30
readinessProbe:
  exec: {command: [tooljail, ps, --tenant, probe]}
  periodSeconds: {{ int .Values.probeSeconds }}
  timeoutSeconds: {{ int .Values.probeSeconds }}
# Slower than the monitor, which replaces a hung server without ending the sessions.
livenessProbe:
  exec: {command: [tooljail, ps, --tenant, probe]}
  periodSeconds: {{ mul 3 .Values.probeSeconds }}
  timeoutSeconds: {{ mul 3 .Values.probeSeconds }}
volumeMounts:
  - {name: tooljail-socket, mountPath: /run/tooljail-pod}
  - {name: tooljail-uids, mountPath: /run/tooljail}
  - {name: tooljail-log, mountPath: /var/lib/tooljail}
  - {name: tooljail-config, mountPath: /etc/tooljail, readOnly: true}
  - {name: tooljail-probe, mountPath: /probe}
{{- end -}}

{{- define "tooljail.exporter" -}}
name: tooljail-metrics
{{ include "tooljail.image" . }}
command: [tooljail, metrics, --listen, ":{{ int .Values.metrics.port }}"]
ports:
  - {name: jail-metrics, containerPort: {{ int .Values.metrics.port }}}
{{ include "tooljail.metricsUser" . | include "tooljail.unprivileged" }}
  readOnlyRootFilesystem: true
resources:
  requests: {cpu: 10m, memory: 16Mi}
  limits: {cpu: 500m, memory: 256Mi}
livenessProbe:
  httpGet: {path: /healthz, port: {{ int .Values.metrics.port }}}
  periodSeconds: {{ mul 3 .Values.probeSeconds }}
  timeoutSeconds: {{ mul 3 .Values.probeSeconds }}
volumeMounts:
  - {name: tooljail-socket, mountPath: /run/tooljail, readOnly: true}
{{- end -}}

{{- define "tooljail.volumes" -}}
# All supervisors of a node lock their uids in one file.
- name: tooljail-uids
  hostPath: {path: /run/tooljail, type: DirectoryOrCreate}
- name: tooljail-probe
  emptyDir: {}
- name: tooljail-config
  configMap:
    name: {{ quote .Release.Name }}
    items:
      - {key: config.json, path: config.json}
      {{- range $name, $_ := .Values.policies }}
      - {key: policy.{{ $name }}, path: policies/{{ $name }}.json}
      {{- end }}
{{- end -}}

{{/* Every value goes through this. JSON is YAML, but for the characters that YAML wants escaped. */}}
{{- define "tooljail.json" -}}
{{- $text := toJson . -}}
{{- range regexFindAll `[\x{7f}-\x{9f}\x{feff}\x{fffe}\x{ffff}]` $text -1 | uniq -}}
{{- $text = replace . (printf "%+q" . | trimAll `"` | replace `\x` `\u00`) $text -}}
{{- end -}}
{{- $text -}}
{{- end -}}

{{- define "tooljail.selector" -}}
app.kubernetes.io/name: tooljail
app.kubernetes.io/instance: {{ quote .Release.Name }}
{{- end -}}

{{- define "tooljail.metadata" -}}
name: {{ quote .Release.Name }}
namespace: {{ quote .Release.Namespace }}
labels:
  {{- include "tooljail.selector" . | nindent 2 }}
{{- end -}}

{{- define "tooljail.image" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
{{- end -}}

{{/* A release's own folder, below /run and /var/lib of a node. */}}
{{- define "tooljail.nodeFolder" -}}
tooljail-pods/{{ .Release.Namespace }}/{{ .Release.Name }}
{{- end -}}

{{- define "tooljail.metricsUser" }}65520{{ end -}}

{{- define "tooljail.unprivileged" -}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ int64 . }}
  runAsGroup: {{ int64 . }}
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
{{- end -}}

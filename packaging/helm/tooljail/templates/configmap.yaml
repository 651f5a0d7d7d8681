apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "tooljail.metadata" . | nindent 2 }}
data:
  config.json: {{ include "tooljail.config" . | include "tooljail.json" }}
  {{- range $name, $policy := .Values.policies }}
  policy.{{ $name }}: {{ toPrettyJson $policy | include "tooljail.json" }}
  {{- end }}

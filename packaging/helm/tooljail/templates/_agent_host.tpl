{{/* The user's container, with what it needs to make calls. */}}
{{- define "tooljail.agentHost" -}}
{{- $host := deepCopy .Values.sidecar.agentHost -}}
{{- if or (hasKey $host "name") (hasKey $host "securityContext") -}}
  {{- fail "sidecar.agentHost takes no name or securityContext; sidecar.user sets its uid" -}}
{{- end -}}
{{- if eq (int .Values.sidecar.user) (include "tooljail.metricsUser" . | int) -}}
  {{- fail "sidecar.user must not be the uid of the metrics exporter" -}}
{{- end -}}
{{- if not $host.image -}}
  {{- $example := "python3 /usr/share/tooljail/examples/agent_host.py /workspaces || exit; trap exit TERM; sleep infinity & wait" -}}
  {{- $host = merge $host (include "tooljail.image" . | fromYaml) (dict "command" (list "sh" "-c" $example)) -}}
{{- end -}}

{{- $mounts := $host.volumeMounts | default list -}}
{{- $paths := list -}}
{{- range $mounts }}{{ $paths = append $paths (clean (toString .mountPath)) }}{{ end -}}
{{- if not (has "/workspaces" $paths) -}}
  {{- $mounts = append $mounts (dict "name" "tooljail-workspaces" "mountPath" "/workspaces") -}}
{{- end -}}
{{- $mounts = append $mounts (dict "name" "tooljail-socket" "mountPath" "/run/tooljail" "readOnly" true) -}}
{{- if .Values.sidecar.serviceAccountToken -}}
  {{- $mounts = append $mounts (dict "name" "tooljail-token" "mountPath" "/var/run/secrets/kubernetes.io/serviceaccount" "readOnly" true) -}}
{{- end -}}
{{- $_ := set $host "volumeMounts" $mounts -}}
{{- merge $host (dict "name" "agent-host") (include "tooljail.unprivileged" .Values.sidecar.user | fromYaml) | include "tooljail.json" -}}
{{- end -}}

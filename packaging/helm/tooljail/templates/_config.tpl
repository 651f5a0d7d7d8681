{{/* The supervisor's config.json. It checks the keys itself; these are the rules of a pod. */}}
{{- define "tooljail.config" -}}
{{- $config := deepCopy .Values.config -}}
{{- range $key, $value := dict "drainTimeout" "drainSeconds" "metrics" "metrics.enabled" "policyDir" "policies" -}}
  {{- if hasKey $config $key -}}
    {{- fail (printf "config.%s is the chart's own: set %s" $key $value) -}}
  {{- end -}}
{{- end -}}
{{- if ge (int .Values.drainSeconds) (int .Values.terminationGracePeriodSeconds) -}}
  {{- fail "drainSeconds must be less than terminationGracePeriodSeconds" -}}
{{- end -}}

{{- range $config.callers -}}
  {{- if not (or (hasKey . "read") (hasKey . "write")) -}}
    {{- fail "each entry of config.callers needs read or write, or a call could be granted the pod's secrets" -}}
  {{- end -}}
  {{- range concat (.read | default list) (.write | default list) -}}
    {{- if regexMatch `^/(var/)?(run/|[^/]*\{|/?$)` (printf "%s/" (clean .)) -}}
      {{- fail (printf "config.callers: %q could hold the service account's token in /var/run" .) -}}
    {{- end -}}
  {{- end -}}
{{- end -}}

{{- /* At the container's own limit the kernel kills the supervisor too, so calls meet theirs first. */ -}}
{{- $limit := .Values.resources.limits.memory -}}
{{- $mebibytes := mul (regexFind "[0-9]+" $limit) (hasSuffix "Gi" $limit | ternary 1024 1) -}}
{{- $share := trimSuffix "%" $config.budget.memory -}}
{{- $_ := set $config.budget "memory" (div (mul $mebibytes 1048576 $share) 100) -}}

{{- $_ = set $config "drainTimeout" (printf "%ds" (int .Values.drainSeconds)) -}}
{{- if .Values.metrics.enabled -}}
  {{- $_ = set $config "metrics" (dict "user" (include "tooljail.metricsUser" . | int)) -}}
{{- end -}}
{{- toPrettyJson $config -}}
{{- end -}}

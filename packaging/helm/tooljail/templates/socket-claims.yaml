{{- /* Pod Security forbids a pod's own hostPath, but allows a claim on a volume that is one. */}}
{{- if eq .Values.mode "daemonset" }}
{{- range $namespace := .Values.daemonset.clientNamespaces }}
{{- $volume := printf "tooljail.%s.%s.%s" $.Release.Namespace $.Release.Name $namespace }}
---
apiVersion: v1
kind: PersistentVolume
metadata:
  name: {{ $volume }}
  labels:
    {{- include "tooljail.selector" $ | nindent 4 }}
spec:
  accessModes: [ReadOnlyMany]
  capacity: {storage: 1Mi}
  storageClassName: ""
  claimRef: {namespace: {{ quote $namespace }}, name: {{ $.Release.Name }}-socket}
  hostPath: {path: "/run/{{ include "tooljail.nodeFolder" $ }}", type: Directory}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ $.Release.Name }}-socket
  namespace: {{ quote $namespace }}
  labels:
    {{- include "tooljail.selector" $ | nindent 4 }}
spec:
  accessModes: [ReadOnlyMany]
  resources:
    requests: {storage: 1Mi}
  storageClassName: ""
  volumeName: {{ $volume }}
{{- end }}
{{- end }}

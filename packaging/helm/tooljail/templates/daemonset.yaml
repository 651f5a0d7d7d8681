{{- if eq .Values.mode "daemonset" }}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  {{- include "tooljail.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      {{- include "tooljail.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "tooljail.podMetadata" . | nindent 6 }}
    spec:
      {{- include "tooljail.podSettings" . | nindent 6 }}
      hostPID: true # the supervisor has to see who calls
      containers:
        - {{ include "tooljail.supervisor" . | indent 10 | trim }}
        {{- if .Values.metrics.enabled }}
        - {{ include "tooljail.exporter" . | indent 10 | trim }}
        {{- end }}
      volumes:
        {{- include "tooljail.volumes" . | nindent 8 }}
        - name: tooljail-socket
          hostPath: {path: "/run/{{ include "tooljail.nodeFolder" . }}", type: DirectoryOrCreate}
        - name: tooljail-log
          hostPath: {path: "/var/lib/{{ include "tooljail.nodeFolder" . }}", type: DirectoryOrCreate}
{{- end }}

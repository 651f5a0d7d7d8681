apiVersion: v1
kind: Service
metadata:
  {{- include "tooljail.metadata" . | nindent 2 }}
spec:
  clusterIP: None # each supervisor has its own figures
  selector:
    {{- include "tooljail.selector" . | nindent 4 }}
  {{- if .Values.metrics.enabled }}
  ports:
    - {name: metrics, port: {{ int .Values.metrics.port }}}
  {{- end }}

{{- if eq .Values.mode "sidecar" }}
{{- $sidecar := .Values.sidecar }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "tooljail.metadata" . | nindent 2 }}
spec:
  replicas: {{ int $sidecar.replicas }}
  podManagementPolicy: Parallel
  serviceName: {{ quote .Release.Name }}
  selector:
    matchLabels:
      {{- include "tooljail.selector" . | nindent 6 }}
  template:
    metadata:
      {{- include "tooljail.podMetadata" . | nindent 6 }}
    spec:
      {{- include "tooljail.podSettings" . | nindent 6 }}
      {{- with $sidecar.serviceAccountName }}
      serviceAccountName: {{ quote . }}
      {{- end }}
      shareProcessNamespace: true # the supervisor has to see who calls
      # These start before the agent host, and are stopped after it.
      initContainers:
        - restartPolicy: Always
          {{- include "tooljail.supervisor" . | nindent 10 }}
        {{- if .Values.metrics.enabled }}
        - restartPolicy: Always
          {{- include "tooljail.exporter" . | nindent 10 }}
        {{- end }}
      containers:
        - {{ include "tooljail.agentHost" . }}
      volumes:
        {{- include "tooljail.volumes" . | nindent 8 }}
        - {name: tooljail-socket, emptyDir: {}}
        - {name: tooljail-workspaces, emptyDir: {}}
        {{- if not $sidecar.log.persistent }}
        - {name: tooljail-log, emptyDir: {}}
        {{- end }}
        {{- if $sidecar.serviceAccountToken }}
        - name: tooljail-token
          projected:
            sources:
              - serviceAccountToken: {path: token}
              - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
              - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
        {{- end }}
        {{- range $sidecar.volumes }}
        - {{ include "tooljail.json" . }}
        {{- end }}
  {{- if $sidecar.log.persistent }}
  volumeClaimTemplates:
    - metadata:
        name: tooljail-log
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ $sidecar.log.size }}}
        {{- with $sidecar.log.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}
{{- end }}

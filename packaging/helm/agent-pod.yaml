# The example agent host as a client of the DaemonSet, for a release named tooljail whose
# daemonset.clientNamespaces has this pod's namespace. It meets Pod Security's `restricted`.
apiVersion: v1
kind: Pod
metadata:
  name: agent-host
spec:
  restartPolicy: Never
  containers:
    - name: agent-host
      image: localhost/tooljail:0.1.0
      command: [python3, /usr/share/tooljail/examples/agent_host.py, /workspaces]
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: socket, mountPath: /run/tooljail, readOnly: true}
        - {name: workspaces, mountPath: /workspaces}
  volumes:
    - name: socket
      persistentVolumeClaim: {claimName: tooljail-socket, readOnly: true}
    - name: workspaces
      emptyDir: {}

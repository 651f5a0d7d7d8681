apiVersion: v2
name: tooljail
description: Kernel-enforced jails for the tool calls of AI agents
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.29.0-0" # for sidecar containers

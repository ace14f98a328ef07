apiVersion: v2
name: agentwall
description: Walls the pods of labelled namespaces
version: 1.0.0
kubeVersion: ">=1.30.0-0"

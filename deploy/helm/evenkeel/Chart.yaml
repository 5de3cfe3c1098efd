apiVersion: v2
name: evenkeel
description: A gateway in front of Temporal, or a relay between two of its clusters, steered by WebAssembly policies
type: application
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.27.0-0"

apiVersion: v2
name: matlane
description: A gRPC service for dense and sparse tensor operators
version: 0.1.0
appVersion: 0.1.0
# gRPC probes are stable from 1.27.
kubeVersion: ">=1.27.0-0"

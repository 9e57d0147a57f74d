apiVersion: v2
name: whyred
description: Search CI logs by error text and matrix value
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.27.0-0"

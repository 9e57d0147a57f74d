apiVersion: v1
kind: ConfigMap
metadata: {{- include "whyred.metadata" . | nindent 2 }}
data:
  whyred.toml: | {{- include "whyred.config" . | nindent 4 }}

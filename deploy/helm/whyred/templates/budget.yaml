{{- if eq .Values.mode "cluster" }}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {{- include "whyred.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {{- include "whyred.selector" . | nindent 6 }}
{{- end }}

apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "whyred.metadata" . | nindent 2 }}
  annotations: {{- toYaml .Values.serviceAccount.annotations | nindent 4 }}
automountServiceAccountToken: false

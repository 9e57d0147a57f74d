{{- $isCluster := eq .Values.mode "cluster" }}
{{- $scheme := regexMatch "(?m)^\\s*\\[tls\\]" .Values.config | ternary "HTTPS" "HTTP" }}
apiVersion: apps/v1
kind: {{ $isCluster | ternary "Deployment" "StatefulSet" }}
metadata: {{- include "whyred.metadata" . | nindent 2 }}
spec:
  replicas: {{ $isCluster | ternary .Values.replicas 1 }}
  selector:
    matchLabels: {{- include "whyred.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "whyred.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ include "whyred.config" . | sha256sum }}
        {{- with .Values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      serviceAccountName: {{ include "whyred.name" . }}
      # A Service called whyred would set variables that start with WHYRED_.
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      nodeSelector: {{- toYaml .Values.nodeSelector | nindent 8 }}
      tolerations: {{- toYaml .Values.tolerations | nindent 8 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: whyred
          command: [whyred, serve]
          image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          env:
            - {name: WHYRED_CONFIG, value: /etc/whyred/config/whyred.toml}
            - {name: TMPDIR, value: /var/lib/whyred}
          {{- with .Values.secrets.variables }}
          envFrom:
            - secretRef: {name: {{ quote . }}}
          {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          resources: {{- toYaml .Values.resources | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/whyred}
            - {name: config, mountPath: /etc/whyred/config, readOnly: true}
            {{- if .Values.secrets.files }}
            - {name: secrets, mountPath: /etc/whyred/secrets, readOnly: true}
            {{- end }}
          ports:
            - {name: http, containerPort: 7733}
          startupProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http, scheme: {{ $scheme }}}
            timeoutSeconds: 5
      volumes:
        - name: config
          configMap: {name: {{ include "whyred.name" . }}}
        {{- with .Values.secrets.files }}
        - name: secrets
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- if $isCluster }}
        - name: data
          emptyDir: {sizeLimit: {{ .Values.scratchSize }}}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "whyred.selector" . | nindent 14 }}
        {{- else }}
  serviceName: {{ include "whyred.name" . }}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.storage.className }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ .Values.storage.size }}}
        {{- end }}

{{- $auth := .Values.auth }}
{{- $token := or $auth.token $auth.tokenSecret }}
{{- if not (or $token .Values.tls.mutual $auth.allowUnauthenticated) }}
{{- fail "set auth.token, auth.tokenSecret, tls.mutual or auth.allowUnauthenticated" }}
{{- end }}
{{- if and .Values.tls.mutual (not .Values.tls.secret) }}
{{- fail "tls.mutual needs tls.secret" }}
{{- end }}
{{- $resources := deepCopy .Values.resources }}
{{- if .Values.gpu }}
{{- $resources = merge $resources (dict "limits" (dict "nvidia.com/gpu" "1")) }}
{{- end }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "tensord.name" . }}
  labels: {{- include "tensord.labels" . | nindent 4 }}
spec:
  serviceName: {{ include "tensord.name" . }}
  podManagementPolicy: Parallel
  {{- if not .Values.autoscaling.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "tensord.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "tensord.labels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9464"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: 30  # The drain's delay and its timeout fit in it.
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      affinity: {{ toJson .Values.affinity }}
      containers:
        - name: tensord
          image: {{ .Values.image | quote }}
          args: {{ toJson .Values.args }}
          env:
            - {name: TENSORD_LISTEN, value: "0.0.0.0:50051"}
            - {name: TENSORD_HTTP_LISTEN, value: "0.0.0.0:8080"}
            - {name: TENSORD_DEVICE, value: {{ if .Values.gpu }}cuda{{ else }}cpu{{ end }}}
            - {name: TENSORD_METRICS_LISTEN, value: "0.0.0.0:9464"}
            - {name: TENSORD_DRAIN_DELAY, value: 5s}
            - {name: TENSORD_MAX_CONNECTION_AGE, value: 5m}
            {{- if $token }}
            - {name: TENSORD_TOKEN_FILE, value: /etc/tensord/auth/token}
            {{- end }}
            {{- if $auth.allowUnauthenticated }}
            - {name: TENSORD_ALLOW_UNAUTHENTICATED, value: "true"}
            {{- end }}
            {{- if .Values.tls.secret }}
            - {name: TENSORD_TLS_CERT, value: /etc/tensord/tls/tls.crt}
            - {name: TENSORD_TLS_KEY, value: /etc/tensord/tls/tls.key}
            - {name: TENSORD_HEALTH_LISTEN, value: "0.0.0.0:50052"}
            {{- end }}
            {{- if .Values.tls.mutual }}
            - {name: TENSORD_TLS_CLIENT_CA, value: /etc/tensord/tls/ca.crt}
            {{- end }}
            {{- if .Values.repository }}
            - {name: TENSORD_REPOSITORY, value: /etc/tensord/repository}
            {{- end }}
            {{- if .Values.state.enabled }}
            - {name: TENSORD_STATE_DIR, value: /var/lib/tensord}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9464}
          startupProbe:
            {{- include "tensord.probe" . | nindent 12 }}
            periodSeconds: 2
            failureThreshold: 300
          readinessProbe:
            {{- include "tensord.probe" . | nindent 12 }}
            periodSeconds: 2
          livenessProbe:
            {{- include "tensord.probe" . | nindent 12 }}
          resources: {{ toJson $resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: scratch, mountPath: /tmp}
            {{- if $token }}
            - {name: auth, mountPath: /etc/tensord/auth, readOnly: true}
            {{- end }}
            {{- if .Values.tls.secret }}
            - {name: tls, mountPath: /etc/tensord/tls, readOnly: true}
            {{- end }}
            {{- if .Values.repository }}
            - {name: repository, mountPath: /etc/tensord/repository, readOnly: true}
            {{- end }}
            {{- if .Values.state.enabled }}
            - {name: state, mountPath: /var/lib/tensord}
            {{- end }}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- if $token }}
        - name: auth
          secret: {secretName: {{ $auth.tokenSecret | default (printf "%s-token" .Release.Name) | quote }}}
        {{- end }}
        {{- with .Values.tls.secret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with .Values.repository }}
        - {{ merge (dict "name" "repository") . | toJson }}
        {{- end }}
  {{- if .Values.state.enabled }}
  volumeClaimTemplates:
    - metadata: {name: state}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.state.size | quote }}}
        {{- with .Values.state.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
  {{- end }}

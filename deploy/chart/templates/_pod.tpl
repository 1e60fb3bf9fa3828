{{- define "twinrun.labels" -}}
app.kubernetes.io/name: twinrun
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end }}

{{- define "twinrun.armsNamespace" -}}
{{ dig "runtimes" "kubernetes" "namespace" .Release.Namespace .Values.settings }}
{{- end }}

{{- define "twinrun.settings" -}}
{{- $own := dict "namespace" (include "twinrun.armsNamespace" .) }}
{{- if .Values.podTemplate }}{{ $_ := set $own "pod_template" "/etc/twinrun/pod.yaml" }}{{ end -}}
twinrun.toml: {{ mergeOverwrite (deepCopy .Values.settings) (dict "runtimes" (dict "kubernetes" $own)) | toToml | toJson }}
pod.yaml: {{ toYaml .Values.podTemplate | toJson }}
{{- end }}

{{- /* Given the chart as `top`, and `part`, which is api or worker. It ends inside the container. */}}
{{- define "twinrun.deployment" -}}
{{- $values := .top.Values -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .top.Release.Name }}-{{ .part }}
  labels: {{- include "twinrun.labels" .top | nindent 4 }}
spec:
  replicas: {{ (get $values .part).replicas }}
  # An older release must not go on writing to a database that a newer one has migrated.
  strategy: {type: Recreate}
  selector:
    matchLabels: {{- include "twinrun.labels" .top | nindent 6 }}
      app.kubernetes.io/component: {{ .part }}
  template:
    metadata:
      labels: {{- include "twinrun.labels" .top | nindent 8 }}
        app.kubernetes.io/component: {{ .part }}
      annotations:
        twinrun.settings: {{ include "twinrun.settings" .top | sha256sum | quote }}
    spec:
      {{- if eq .part "worker" }}
      serviceAccountName: {{ .top.Release.Name }}-worker
      {{- else }}
      automountServiceAccountToken: false
      {{- end }}
      # They would be named TWINRUN_API_PORT and the like, which twinrun reads as settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson $values.imagePullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        fsGroup: 1000
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: home
          persistentVolumeClaim: {claimName: {{ $values.home.claim | default (printf "%s-home" .top.Release.Name) | quote }}}
        - name: settings
          configMap: {name: {{ .top.Release.Name }}-settings}
        - name: tmp
          emptyDir: {}
      containers:
        - name: {{ .part }}
          image: {{ required "Set `image` to one built from twinrun's Dockerfile." $values.image | quote }}
          imagePullPolicy: {{ $values.imagePullPolicy }}
          workingDir: /etc/twinrun
          envFrom:
            - secretRef: {name: {{ quote $values.secret }}}
          env:
            - {name: HOME, value: /var/lib/twinrun}
            - {name: TWINRUN_HOME, value: /var/lib/twinrun}
            {{- range list "TWINRUN_API_TOKEN" "TWINRUN_DATABASE_URL" }}
            - name: {{ . }}
              valueFrom: {secretKeyRef: {name: {{ quote $values.secret }}, key: {{ . }}}}
            {{- end }}
          volumeMounts:
            - {name: home, mountPath: /var/lib/twinrun}
            - {name: settings, mountPath: /etc/twinrun}
            - {name: tmp, mountPath: /tmp}
          resources: {{ toJson (get $values .part).resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}

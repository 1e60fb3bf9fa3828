apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name }}-settings
  labels: {{- include "twinrun.labels" . | nindent 4 }}
data: {{- include "twinrun.settings" . | nindent 2 }}
{{- if not .Values.home.claim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ .Release.Name }}-home
  labels: {{- include "twinrun.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: {{ toJson .Values.home.accessModes }}
  {{- with .Values.home.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.home.size }}}
{{- end }}

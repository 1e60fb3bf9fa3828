{{ include "twinrun.deployment" (dict "top" . "part" "worker") }}
          command: [twinrun, worker, --alive-file, /tmp/alive]
          readinessProbe:
            exec:
              command: [python3, -I, -S, -c, "import os, time; assert time.time() - os.path.getmtime('/tmp/alive') < 60"]
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}-worker
  labels: {{- include "twinrun.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ .Release.Name }}-worker
  namespace: {{ include "twinrun.armsNamespace" . | quote }}
  labels: {{- include "twinrun.labels" . | nindent 4 }}
rules:
  - {apiGroups: [batch], resources: [jobs], verbs: [create, get, list, delete]}
  - {apiGroups: [""], resources: [pods, events], verbs: [list]}
  - {apiGroups: [""], resources: [pods/exec], verbs: [create, get]}
  - {apiGroups: [""], resources: [persistentvolumeclaims], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ .Release.Name }}-worker
  namespace: {{ include "twinrun.armsNamespace" . | quote }}
  labels: {{- include "twinrun.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ .Release.Name }}-worker}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-worker, namespace: {{ quote .Release.Namespace }}}

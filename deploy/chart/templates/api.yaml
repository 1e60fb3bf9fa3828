{{ include "twinrun.deployment" (dict "top" . "part" "api") }}
          command: [twinrun, serve, --host, 0.0.0.0, --no-worker]
          ports:
            - {name: http, containerPort: 8642}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
---
apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name }}-api
  labels: {{- include "twinrun.labels" . | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "twinrun.labels" . | nindent 4 }}
    app.kubernetes.io/component: api
  ports:
    - {name: http, port: {{ .Values.service.port }}, targetPort: http}

{{- $name := include "tripcast.name" . }}
{{- $labels := include "tripcast.labels" (dict "root" . "component" "worker") -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
  labels: {{- $labels | nindent 4 }}
spec:
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: http, port: {{ include "tripcast.port" . }}, targetPort: http }
---
# Gives each worker the DNS name to which the others forward its users' requests.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-peers
  labels: {{- $labels | nindent 4 }}
spec:
  clusterIP: None
  # An unready worker still serves the partitions that it has restored.
  publishNotReadyAddresses: true
  selector: {{- $labels | nindent 4 }}
  ports:
    - { name: http, port: {{ include "tripcast.port" . }}, targetPort: http }

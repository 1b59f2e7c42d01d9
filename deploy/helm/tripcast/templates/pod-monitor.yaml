{{- if .Values.podMonitor.enabled }}
{{- $labels := include "tripcast.labels" (dict "root" . "component" "worker") -}}
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "tripcast.name" . }}-worker
  labels: {{- merge (fromYaml $labels) .Values.podMonitor.labels | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  podMetricsEndpoints:
    - port: http
      path: /metrics
      authorization:
        credentials: {{- include "tripcast.tokenReference" . | nindent 10 }}
      relabelings:
        - { action: replace, targetLabel: job, replacement: tripcast }
        # Unlike its address, a pod's name survives a restart, and so do its time series.
        - { action: replace, targetLabel: instance, sourceLabels: [__meta_kubernetes_pod_name] }
{{- end }}

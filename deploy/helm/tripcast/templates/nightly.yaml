{{- if .Values.nightly.enabled }}
{{- $context := dict "root" . "component" "nightly" }}
{{- $nightly := .Values.nightly }}
{{- include "tripcast.serviceAccount" $context }}
---
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "tripcast.name" . }}-nightly
  labels: {{- include "tripcast.labels" $context | nindent 4 }}
spec:
  schedule: {{ quote $nightly.schedule }}
  timeZone: {{ quote $nightly.timeZone }}
  concurrencyPolicy: Forbid
  failedJobsHistoryLimit: 3
  jobTemplate:
    spec:
      backoffLimit: {{ int $nightly.retries }}
      activeDeadlineSeconds: {{ int $nightly.deadlineSeconds }}
      podFailurePolicy:
        rules:
          # An eviction or a preemption is retried, and does not count towards backoffLimit.
          - action: Ignore
            onPodConditions:
              - { type: DisruptionTarget, status: "True" }
          # 2: an error that names its cause. 3: the model was refused as worse. 4: another retrain is running.
          - action: FailJob
            onExitCodes: { containerName: nightly, operator: In, values: [2, 3, 4] }
      template:
        metadata: {{- include "tripcast.podMetadata" $context | nindent 10 }}
        spec:
          {{- include "tripcast.podSpec" $context | nindent 10 }}
          restartPolicy: Never
          containers:
            - {{- include "tripcast.container" $context | nindent 14 }}
              command:
                - tripcast
                - retrain
                - --archive
                {{- with $nightly.jobs }}
                - --jobs={{ int . }}
                {{- end }}
                - --work-dir
                {{- $data := include "tripcast.location" (list . "data" .Values.data) | trimAll "\"" }}
                {{- $dataWorkDirectory := printf "%s/.work" (trimSuffix "/" $data) }}
                - {{ include "tripcast.location" (list . "nightly.workDirectory" ($nightly.workDirectory | default $dataWorkDirectory)) }}
              env:
                - { name: TRIPCAST_DATA, value: {{ include "tripcast.location" (list . "data" .Values.data) }} }
                {{- include "tripcast.env" . | nindent 16 }}
              volumeMounts: {{- include "tripcast.volumeMounts" $context | nindent 16 }}
{{- end }}

{{/* A template that uses `.component` takes (dict "root" $ "component" "worker"), or the same with "nightly". */}}

{{- define "tripcast.port" }}8750{{ end }}

{{/* The prefix of every name. A CronJob's or StatefulSet's name may have 52 characters. */}}
{{- define "tripcast.name" }}
{{- $name := contains "tripcast" .Release.Name | ternary .Release.Name (printf "%s-tripcast" .Release.Name) }}
{{- if gt (len $name) 44 }}
{{- fail (printf "the name prefix %s exceeds 44 characters; choose a shorter release name" $name) }}
{{- end }}
{{- $name }}
{{- end }}

{{- define "tripcast.tokenReference" -}}
name: {{ required "set tokenSecret to the name of a Secret with the key `token`" .Values.tokenSecret | quote }}
key: token
{{- end }}

{{- define "tripcast.labels" -}}
app.kubernetes.io/name: tripcast
app.kubernetes.io/instance: {{ .root.Release.Name | quote }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{/* Takes (list $ "name of the value" value), and renders the value. */}}
{{- define "tripcast.location" }}
{{- $name := index . 1 }}
{{- $location := required (printf "set %s to an s3://, gs:// or az:// URL, or a path under /shared" $name) (index . 2) }}
{{- if and (hasPrefix "/" $location) (not (first .).Values.sharedClaim) }}
{{- fail (printf "%s is the path %s, which needs sharedClaim" $name $location) }}
{{- end }}
{{- quote $location }}
{{- end }}

{{- define "tripcast.serviceAccount" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "tripcast.name" .root }}-{{ .component }}
  labels: {{- include "tripcast.labels" . | nindent 4 }}
  annotations: {{ toJson (get .root.Values .component).serviceAccountAnnotations }}
{{- end }}

{{- define "tripcast.podMetadata" -}}
labels:
  {{- merge (include "tripcast.labels" . | fromYaml) (get .root.Values .component).podLabels | toYaml | nindent 2 }}
annotations:
  # A change of the settings file replaces the pods.
  checksum/config: {{ sha256sum .root.Values.config | quote }}
{{- end }}

{{- define "tripcast.podSpec" }}
{{- $values := .root.Values }}
{{- $component := get $values .component -}}
serviceAccountName: {{ include "tripcast.name" .root }}-{{ .component }}
automountServiceAccountToken: false
# A Service's variables, such as TRIPCAST_PORT, would be refused as unknown settings.
enableServiceLinks: false
# As process 1, a command would ignore SIGTERM unless it had installed a handler.
shareProcessNamespace: true
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  fsGroup: 10001
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: { type: RuntimeDefault }
imagePullSecrets: {{ toJson $values.imagePullSecrets }}
nodeSelector: {{ toJson $component.nodeSelector }}
tolerations: {{ toJson $component.tolerations }}
volumes:
  - { name: config, configMap: { name: {{ include "tripcast.name" .root }} } }
  - { name: home, emptyDir: {} }
  - { name: tmp, emptyDir: {} }
  {{- with $values.sharedClaim }}
  - { name: shared, persistentVolumeClaim: { claimName: {{ quote . }} } }
  {{- end }}
  {{- range $values.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}

{{- define "tripcast.container" }}
{{- $component := get .root.Values .component -}}
name: {{ .component }}
image: {{ required (printf "set %s.image to an image built from the Dockerfile" .component) $component.image | quote }}
resources: {{ toJson $component.resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }
terminationMessagePolicy: FallbackToLogsOnError
envFrom: {{ toJson .root.Values.envFrom }}
{{- end }}

{{- define "tripcast.volumeMounts" -}}
- { name: config, mountPath: /etc/tripcast, readOnly: true }
- { name: home, mountPath: /home/tripcast }
- { name: tmp, mountPath: /tmp }
{{- if .root.Values.sharedClaim }}
- { name: shared, mountPath: /shared, readOnly: {{ eq .component "worker" }} }
{{- end }}
{{- range .root.Values.volumeMounts }}
- {{ toJson . }}
{{- end }}
{{- end }}

{{- define "tripcast.env" -}}
- { name: TRIPCAST_CONFIG, value: /etc/tripcast/tripcast.toml }
- { name: TRIPCAST_BROKER, value: {{ required "set broker to Kafka's HOST:PORT" .Values.broker | quote }} }
- { name: TRIPCAST_MODELS, value: {{ include "tripcast.location" (list . "models" .Values.models) }} }
- { name: TRIPCAST_WORKER__LOG_FORMAT, value: {{ .Values.logFormat }} }
{{- range .Values.env }}
- {{ toJson . }}
{{- end }}
{{- end }}

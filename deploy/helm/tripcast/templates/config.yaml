{{- $settings := fromToml .Values.config }}
{{- if $settings.Error }}
{{- fail "config is not valid TOML; `tripcast topics print --config FILE` reports the line" }}
{{- end }}
{{- range $section := list "kafka" "schema_registry" "http" }}
{{- range $key := list "password" "key_password" "oauth_client_secret" "token" }}
{{- if dig $section $key "" $settings }}
{{- $variable := printf "TRIPCAST_%s__%s" $section $key | upper }}
{{- $remedy := eq $section "http" | ternary "use tokenSecret" (printf "set %s from a Secret, in env or envFrom" $variable) }}
{{- fail (printf "config contains the secret %s.%s; %s" $section $key $remedy) }}
{{- end }}
{{- end }}
{{- end }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "tripcast.name" . }}
  labels: {{- include "tripcast.labels" (dict "root" . "component" "config") | nindent 4 }}
data:
  tripcast.toml: {{ toJson .Values.config }}

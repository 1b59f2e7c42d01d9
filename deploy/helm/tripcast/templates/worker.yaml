{{- $name := include "tripcast.name" . }}
{{- $context := dict "root" . "component" "worker" }}
{{- $labels := include "tripcast.labels" $context }}
{{- $port := include "tripcast.port" . }}
{{- $sessionTimeout := fromToml .Values.config | dig "worker" "session_timeout_s" 10 | ceil }}
{{- include "tripcast.serviceAccount" $context }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  serviceName: {{ $name }}-peers
  replicas: {{ int .Values.worker.replicas }}
  # Workers have no start order, and none is ready until there is a model.
  podManagementPolicy: Parallel
  # A rolling update lets each rebalance finish before it stops the next worker.
  minReadySeconds: 10
  # The state is a cache of the changelog, and an unused volume would retain deleted users' rows.
  persistentVolumeClaimRetentionPolicy: { whenDeleted: Delete, whenScaled: Delete }
  selector:
    matchLabels: {{- $labels | nindent 6 }}
  template:
    metadata: {{- include "tripcast.podMetadata" $context | nindent 6 }}
    spec:
      {{- include "tripcast.podSpec" $context | nindent 6 }}
      # After preStop (5 s), a worker takes up to one session timeout to commit and leave the group, and up to 10 s to
      # drain HTTP requests. The remaining 15 s are for closing RocksDB.
      terminationGracePeriodSeconds: {{ add $sessionTimeout 30 }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- $labels | nindent 14 }}
      containers:
        - {{- include "tripcast.container" $context | nindent 10 }}
          command: [tripcast, worker]
          ports:
            - { name: http, containerPort: {{ $port }} }
          env:
            - { name: POD_NAME, valueFrom: { fieldRef: { fieldPath: metadata.name } } }
            - { name: TRIPCAST_STATE, value: /state/worker }
            # A restart then does not compile the kernels again.
            - { name: NUMBA_CACHE_DIR, value: /state/kernels }
            - { name: TRIPCAST_HTTP__HOST, value: 0.0.0.0 }
            - { name: TRIPCAST_HTTP__PORT, value: {{ quote $port }} }
            - name: TRIPCAST_HTTP__ADVERTISE
              value: http://$(POD_NAME).{{ $name }}-peers.{{ .Release.Namespace }}.svc:{{ $port }}
            - name: TRIPCAST_HTTP__TOKEN
              valueFrom:
                secretKeyRef: {{- include "tripcast.tokenReference" . | nindent 18 }}
            {{- include "tripcast.env" . | nindent 12 }}
          volumeMounts:
            - { name: state, mountPath: /state }
            {{- include "tripcast.volumeMounts" $context | nindent 12 }}
          # Not /ready: a restart would not help a worker that is waiting for a model or restoring its partitions.
          startupProbe:
            httpGet: { path: /live, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /live, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
            failureThreshold: 6
          # A rebalance makes every worker unready at once, so a brief failure must not remove it from the Service.
          readinessProbe:
            httpGet: { path: /ready, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 4
          # The worker keeps serving while the Service's endpoints are updated.
          lifecycle:
            preStop:
              sleep: { seconds: 5 }
  volumeClaimTemplates:
    - metadata: { name: state }
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.worker.stateStorageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: { storage: {{ .Values.worker.stateSize }} }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}-worker
  labels: {{- $labels | nindent 4 }}
spec:
  maxUnavailable: 1
  # Otherwise a broker outage, which makes every worker unready, would block node drains.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{- $labels | nindent 6 }}

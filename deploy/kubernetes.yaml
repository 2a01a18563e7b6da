# Push the image of the Dockerfile and name it below. PostgreSQL and the broker are yours to bring:
#   kubectl create secret generic streamsv --from-env-file=streamsv.env
# with STREAMSV_MQTT, STREAMSV_DATABASE, STREAMSV_KEY, STREAMSV_TOKENS and STREAMSV_STREAM_TOKEN.
# Workers keep no voiceprint. Each has a small volume only so that its outbox outlives the pod.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: streamsv
spec:
  serviceName: streamsv
  replicas: 2
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: streamsv}
  template:
    metadata:
      labels: {app: streamsv}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8080"}
    spec:
      enableServiceLinks: false  # their variables would be named like settings
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 620
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: streamsv
          image: streamsv:0.2.0
          envFrom:
            - secretRef: {name: streamsv}
          env:
            - {name: STREAMSV_SOURCE, value: "stream=0.0.0.0:9096"}
            - {name: STREAMSV_HTTP, value: "0.0.0.0:8080"}
            - {name: STREAMSV_MAX_CALLS, value: "1000"}
            - {name: STREAMSV_DRAIN_SECONDS, value: "600"}
            - {name: STREAMSV_RETENTION_DAYS, value: "1095"}
          ports:
            - {name: stream, containerPort: 9096}
            - {name: http, containerPort: 8080}
          resources:
            requests: {cpu: "1", memory: 1Gi}
            limits: {memory: 2Gi}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:  # a pod that has lost the broker or the store is no worse than the others
            httpGet: {path: /readyz/calls, port: http}
            periodSeconds: 2
            failureThreshold: 1
          securityContext:
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: outbox, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: tmp, emptyDir: {}}
  volumeClaimTemplates:
    - metadata: {name: outbox}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: streamsv
spec:
  selector: {app: streamsv}
  ports:
    - {name: stream, port: 9096}
    - {name: http, port: 8080}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: streamsv
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: streamsv}

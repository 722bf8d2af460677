# Two proxies behind a Service. Clients connect to shardlet:6379. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shardlet
data:
  config.yaml: |
    upstream: redis://redis:6379
    namespaces: []
    http: 0.0.0.0:9380
    drainSeconds: 5
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: shardlet
spec:
  replicas: 2
  # This suits a restart or a new config. A new release of Shardlet cannot be rolled out pod by pod.
  strategy:
    type: RollingUpdate
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: { app.kubernetes.io/name: shardlet }
  template:
    metadata:
      labels: { app.kubernetes.io/name: shardlet }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9380" }
    spec:
      terminationGracePeriodSeconds: 30
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: { app.kubernetes.io/name: shardlet }
      containers:
        - name: shardlet
          # Build this from the Dockerfile, and push it to a registry of your own.
          image: registry.example.com/shardlet:VERSION
          args: [serve, --config, /etc/shardlet/config.yaml]
          env:
            - { name: SHARDLET_LISTEN, value: "0.0.0.0:6380" }
            - name: SHARDLET_PASSWORD
              valueFrom:
                secretKeyRef: { name: shardlet, key: password }
          ports:
            - { name: redis, containerPort: 6380 }
            - { name: http, containerPort: 9380 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 1
            failureThreshold: 3
          # This does not depend on Redis, since restarting a proxy would not bring Redis back.
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          # There is no limit on CPU, as a throttled proxy would stall every client.
          resources:
            requests: { cpu: "1", memory: 512Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: config, mountPath: /etc/shardlet, readOnly: true }
      volumes:
        - name: config
          configMap: { name: shardlet }
---
apiVersion: v1
kind: Service
metadata:
  name: shardlet
spec:
  selector: { app.kubernetes.io/name: shardlet }
  ports:
    - { name: redis, port: 6379, targetPort: redis }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: shardlet
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: shardlet }

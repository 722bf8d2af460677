# A proxy in each pod of an application, which connects to 127.0.0.1:6380. See docs/deployment.md.
apiVersion: v1
kind: ConfigMap
metadata:
  name: shardlet-sidecar
data:
  config.yaml: |
    upstream: redis://redis:6379
    namespaces: []
    http: 0.0.0.0:9380
    # Kubernetes stops a sidecar after the application, so no client is left to wait for.
    drainSeconds: 0
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: app
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: app }
  template:
    metadata:
      labels: { app.kubernetes.io/name: app }
      annotations: { prometheus.io/scrape: "true", prometheus.io/port: "9380" }
    spec:
      terminationGracePeriodSeconds: 45
      enableServiceLinks: false
      # With restartPolicy: Always, this starts before the application and stops after it (Kubernetes 1.29 and later).
      initContainers:
        - name: shardlet
          restartPolicy: Always
          # Build this from the Dockerfile, and push it to a registry of your own.
          image: registry.example.com/shardlet:VERSION
          args: [serve, --config, /etc/shardlet/config.yaml]
          env:
            # The image would otherwise listen on every address of the pod.
            - { name: SHARDLET_LISTEN, value: "127.0.0.1:6380" }
            - name: SHARDLET_PASSWORD
              valueFrom:
                secretKeyRef: { name: shardlet, key: password }
          ports:
            - { name: shardlet-http, containerPort: 9380 }
          # The application starts once this passes. There is no readiness probe, so that it stays up without Redis.
          startupProbe:
            httpGet: { path: /readyz, port: shardlet-http }
            periodSeconds: 1
            failureThreshold: 600
          livenessProbe:
            httpGet: { path: /healthz, port: shardlet-http }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 250m, memory: 256Mi }
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: { drop: [ALL] }
            seccompProfile: { type: RuntimeDefault }
          volumeMounts:
            - { name: shardlet-config, mountPath: /etc/shardlet, readOnly: true }
      containers:
        - name: app
          image: registry.example.com/app:VERSION
          env:
            - { name: REDIS_HOST, value: 127.0.0.1 }
            - { name: REDIS_PORT, value: "6380" }
      volumes:
        - name: shardlet-config
          configMap: { name: shardlet-sidecar }

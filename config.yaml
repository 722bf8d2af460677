# Where applications connect, in place of Redis.
listen: 127.0.0.1:6380

# `npm start` runs a private Redis at this address. Put your own here: a server or any node of a Cluster.
upstream: redis://127.0.0.1:6390

# The keys to store compactly, as Redis glob patterns. All other keys pass through untouched.
namespaces:
  - "user:*"

# Metrics, health checks and a status page. Every setting is in docs/configuration.md.
# http: 127.0.0.1:9380

# Alert rules for Shardlet. They expect one scrape job for each Redis, with a name that starts with "shardlet".
groups:
  - name: shardlet
    rules:
      - alert: ShardletDown
        expr: up{job=~"shardlet.*"} == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Prometheus cannot reach the proxy {{ $labels.instance }}."
          description: "Check that its process runs, and read its log."

      - alert: ShardletNotReady
        expr: shardlet_ready == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "The proxy {{ $labels.instance }} serves no clients."
          description: "Its status page says why."

      - alert: ShardletRedisUnreachable
        expr: shardlet_notice{kind="outage"} == 1
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "The proxy {{ $labels.instance }} cannot reach a primary."
          description: "Its status page says which, since when and why."

      - alert: ShardletClientsStalled
        expr: shardlet_longest_wait_seconds > 5
        for: 30s
        labels: { severity: critical }
        annotations:
          summary: "Clients of {{ $labels.instance }} wait for their replies."
          description: "Look for a slow command, a script or CLIENT PAUSE on Redis."

      - alert: ShardletDataDamaged
        expr: max by (job) (shardlet_notice{kind="damage"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Some packed data is damaged or missing."
          description: "Run shardlet verify."

      - alert: ShardletValuesSetAside
        expr: max by (job) (shardlet_notice{kind="set_aside"}) == 1
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: "Something has changed packed data past the proxy."
          description: "Run shardlet verify."

      - alert: ShardletDirectClients
        expr: max by (job) (shardlet_direct_clients) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A client runs commands on keys past the proxy."
          description: "The status page names it. Move it to a proxy, or list it in knownClients."

      - alert: ShardletRedisFull
        expr: max by (job) (shardlet_notice{kind="redis_full"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "Redis is about to evict keys or refuse writes."
          description: "Raise maxmemory, or delete data. For a cache that is meant to be full, remove this rule."

      - alert: ShardletRedisBusy
        expr: max by (job) (shardlet_redis_cpu_ratio) > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A primary uses over 80% of a core."
          description: "Compare shardlet_redis_cpu_shardlet_ratio to see how much of that is Shardlet's."

      - alert: ShardletProxySilent
        expr: max by (job) (shardlet_notice{kind="silent_proxy"}) == 1
        for: 2m
        labels: { severity: warning }
        annotations:
          summary: "A silent proxy keeps keys plain."
          description: "End it, or let it go on."

      - alert: ShardletJobFailing
        expr: max by (job) (shardlet_notice{kind="job_failing"}) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A background job keeps failing."
          description: "The status page names the job and the proxy, whose log says why."

      - alert: ShardletNotPacking
        expr: max by (job) (shardlet_notice{kind="not_packing"}) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "A namespace does not pack."
          description: "The status page says what it waits for."

      - alert: ShardletPackingBehind
        expr: shardlet_packing_lag_seconds > 60
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Keys are written through {{ $labels.instance }} faster than they are packed."
          description: "Watch Redis's memory, as they stay plain meanwhile."

      - alert: ShardletStatusUnreadable
        expr: shardlet_ready == 1 unless on (job, instance) shardlet_redis_used_bytes
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The proxy {{ $labels.instance }} cannot read the status, so other alerts cannot fire."
          description: "Run shardlet status to see why."

      - alert: ShardletCommandsRefused
        expr: rate(shardlet_refused_commands_total[5m]) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The proxy {{ $labels.instance }} refuses commands that Redis might run."
          description: "Look for errors that name Shardlet in the application's log."

      - alert: ShardletEncodingRejected
        expr: increase(shardlet_rejected_encodings_total[1h]) > 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: "A value did not decode to what {{ $labels.instance }} had encoded."
          description: "Nothing is lost, but this is a bug or faulty memory. Please report it."

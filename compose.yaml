# REDIS_PASSWORD=choose-one docker compose up
# redis-cli -p 6380 --askpass, and the status page at http://127.0.0.1:9380
services:
  redis:
    image: redis:7.4
    command: ["redis-server", "--appendonly", "yes", "--requirepass", "${REDIS_PASSWORD:?choose a password}"]
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD}
    volumes:
      - redis-data:/data
    healthcheck:
      test: ["CMD-SHELL", "redis-cli ping | grep -q PONG"]
      interval: 2s
      start_period: 5m
    restart: unless-stopped

  shardlet:
    build: .
    environment:
      SHARDLET_UPSTREAM: redis://redis:6379
      SHARDLET_PASSWORD: ${REDIS_PASSWORD}
      SHARDLET_NAMESPACES: "user:*"
      SHARDLET_HTTP: 0.0.0.0:9380
    ports:
      - 127.0.0.1:6380:6380
      - 127.0.0.1:9380:9380
    depends_on:
      redis:
        condition: service_healthy
    healthcheck:
      test:
        ["CMD", "node", "-e", "fetch('http://127.0.0.1:9380/readyz').then((r) => process.exit(r.ok ? 0 : 1))"]
      interval: 10s
    stop_grace_period: 20s
    restart: unless-stopped

volumes:
  redis-data:

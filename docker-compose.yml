# Redis and one service for each role of the example pipeline.
#   docker compose up --build --scale retriever=3
# DOCS names the folder that the workers see as /docs. Reports go to the `reports` volume.
name: memfence

x-worker: &worker
  build: .
  init: true
  restart: unless-stopped
  stop_grace_period: 45s # time to finish or hand back the running steps
  environment:
    MEMFENCE_URL: redis://redis:6379/0
  volumes:
    - ${DOCS:-./docs}:/docs:ro
    - reports:/home/memfence/reports
  depends_on:
    redis:
      condition: service_healthy
  healthcheck:
    test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8080/healthz', timeout=3)"]
    interval: 10s
    timeout: 5s
    start_period: 15s

services:
  redis:
    image: redis:8-alpine
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    restart: unless-stopped
    ports:
      - 127.0.0.1:${REDIS_PORT:-6379}:6379
    volumes:
      - redis:/data
    healthcheck:
      test: [CMD-SHELL, redis-cli ping | grep -q PONG]
      interval: 2s
      timeout: 2s
      retries: 30

  planner:
    <<: *worker
    command: memfence worker memfence_redis.workers.pipeline:app --role planner --health-port 8080

  retriever:
    <<: *worker
    command: memfence worker memfence_redis.workers.pipeline:app --role retriever --health-port 8080

  bridge:
    <<: *worker
    command: memfence worker memfence_redis.workers.pipeline:app --role bridge --health-port 8080

  solver:
    <<: *worker
    command: memfence worker memfence_redis.workers.pipeline:app --role solver --health-port 8080

  tool_report:
    <<: *worker
    command: memfence worker memfence_redis.workers.pipeline:app --role tool_report --health-port 8080

volumes:
  redis:
  reports:

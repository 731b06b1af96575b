# `docker compose up` serves a small chat model at http://localhost:8000.
# docs/deployment.md describes the profiles: GPUs, speech, listening and monitoring.
name: tokenwire

x-service: &service
  init: true
  restart: unless-stopped
  read_only: true
  tmpfs: ["/tmp:exec"]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  volumes: ["cache:/cache"]

# With an API key, this is TOKENWIRE_LINK_TOKEN=<the key>, so that nobody can pass by the routers.
# With none, it is TOKENWIRE_NO_AUTH=true, and only the ports' address keeps other machines out.
x-auth: &auth TOKENWIRE_${TOKENWIRE_API_KEY+LINK_TOKEN=}${TOKENWIRE_API_KEY-NO_AUTH=true}

x-router: &router
  <<: *service
  environment:
    - TOKENWIRE_GRPC_PORT=50051
    - OMP_NUM_THREADS=${CPU_THREADS:-2}
    - TOKENWIRE_API_KEY
    - TOKENWIRE_STORE=redis://:${TOKENWIRE_API_KEY:-no-key}@store:6379
    - *auth
    - HF_TOKEN
  depends_on: [store]
  stop_grace_period: 130s # a router drains for up to 120 s
  healthcheck:
    test: [CMD, tokenwire, status]
    interval: 10s
    start_period: 30m
  networks:
    default: { aliases: [routers] }

x-worker: &worker
  <<: *service
  environment:
    - TOKENWIRE_PORT=50051
    - TOKENWIRE_METRICS_PORT=9100
    - OMP_NUM_THREADS=${CPU_THREADS:-2} # otherwise each container starts one for every core
    - *auth
    - HF_TOKEN
  stop_grace_period: 40s # a worker drains for up to 25 s
  healthcheck:
    test:
      - CMD
      - python3
      - -c
      - |
        import grpc, os
        from grpc_health.v1 import health_pb2 as pb, health_pb2_grpc as rpc
        with grpc.insecure_channel("127.0.0.1:" + os.environ["TOKENWIRE_PORT"]) as channel:
            reply = rpc.HealthStub(channel).Check(pb.HealthCheckRequest(), timeout=5)
        raise SystemExit(reply.status != reply.SERVING)
    interval: 10s
    start_period: 30m # a worker listens only once its model is downloaded and loaded
  networks:
    # One name for many containers, so a router finds workers as they come and go.
    default: { aliases: [text-workers] }

x-one-gpu: &one-gpu
  resources:
    reservations:
      devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

services:
  router:
    <<: *router
    build: { context: ., dockerfile: deploy/Dockerfile, target: router }
    command: [--worker, "text-workers:50051"]
    ports: ["127.0.0.1:8000:8000", "127.0.0.1:50051:50051"]

  worker:
    <<: *worker
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker }
    command: [--model, "${CPU_MODEL:-HuggingFaceTB/SmolLM2-135M-Instruct}", --cache-gib, "1"]
    deploy: { replicas: 2 }

  # Stored responses. The API key is its password, and when it is full the least used give way.
  store:
    <<: *service
    image: valkey/valkey:9.0.1
    user: valkey
    command: [valkey-server, --requirepass, "${TOKENWIRE_API_KEY:-no-key}", --maxmemory, 512mb,
              --maxmemory-policy, volatile-ttl, --appendonly, "yes", --save, ""]
    volumes: ["responses:/data"]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker-gpu }
    command: [--model, "${GPU_MODEL:-Qwen/Qwen3-4B-Instruct-2507}"]
    shm_size: 8gb
    deploy: *one-gpu

  # A profile cannot change the small router's image, so audio has a router of its own.
  speech-router:
    <<: *router
    profiles: [speech, listening, listening-gpu]
    build: { context: ., dockerfile: deploy/Dockerfile, target: router-speech }
    command: [--worker, "text-workers:50051", --worker, "speech-workers:50051"]
    ports: ["127.0.0.1:8001:8000", "127.0.0.1:50052:50051"]
    volumes: ["cache:/cache", "voices:/voices"]

  speech-worker:
    <<: *worker
    profiles: [speech]
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker }
    command: [--model, "${SPEECH_MODEL:-maya-research/maya1}", --cache-gib, "1"]
    networks:
      default: { aliases: [speech-workers] }

  # These two share one GPU: the worker leaves room for the router's codec.
  speech-gpu-router:
    <<: *router
    profiles: [speech-gpu]
    build: { context: ., dockerfile: deploy/Dockerfile, target: router-speech-gpu }
    command: [--worker, "text-workers:50051", --worker, "speech-workers:50051"]
    ports: ["127.0.0.1:8002:8000", "127.0.0.1:50053:50051"]
    volumes: ["cache:/cache", "voices:/voices"]
    deploy: *one-gpu

  speech-gpu-worker:
    <<: *worker
    profiles: [speech-gpu]
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker-gpu }
    command: [--model, "${SPEECH_MODEL:-maya-research/maya1}", --gpu-memory-utilization, "0.6"]
    shm_size: 8gb
    deploy: *one-gpu
    networks:
      default: { aliases: [speech-workers] }

  listening-worker:
    <<: *worker
    profiles: [listening]
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker }
    command: [--model, "${LISTENING_MODEL:-openai/whisper-base}", --cache-gib, "1"]
    networks:
      default: { aliases: [speech-workers] }

  listening-gpu-worker:
    <<: *worker
    profiles: [listening-gpu]
    build: { context: ., dockerfile: deploy/Dockerfile, target: worker-gpu }
    command:
      [--model, "${LISTENING_MODEL:-openai/whisper-large-v3-turbo}", --gpu-memory-utilization, "0.25"]
    shm_size: 8gb
    deploy: *one-gpu
    networks:
      default: { aliases: [speech-workers] }

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    configs: [{ source: api-key, target: /etc/prometheus/api-key }]
    volumes:
      - ./deploy/monitoring/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ./deploy/monitoring/alerts.yml:/etc/prometheus/alerts.yml:ro
      - metrics:/prometheus

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:3000:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_SECURITY_DISABLE_INITIAL_ADMIN_CREATION: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/tokenwire.json
    volumes:
      - ./deploy/monitoring/dashboard.json:/etc/grafana/tokenwire.json:ro
      - ./deploy/monitoring/grafana-datasource.yml:/etc/grafana/provisioning/datasources/prometheus.yml:ro

configs:
  api-key:
    content: ${TOKENWIRE_API_KEY:-none}

volumes:
  cache:
  voices:
  responses:
  metrics:

# Targets: router, router-speech, router-speech-gpu, worker, worker-gpu. From the repository's root:
#
#   docker build --file deploy/Dockerfile --target router --tag tokenwire-router:VERSION .
#
# All run as user 2000 in group 0, as vLLM's image provides, so they can share volumes.

FROM python:3.11.14-slim-bookworm AS base
RUN useradd --uid 2000 --gid 0 --home-dir /cache tokenwire \
    && install --directory --owner 2000 --mode 775 /cache /voices
ENV HOME=/cache PIP_NO_CACHE_DIR=1 TOKENWIRE_HOST=0.0.0.0 TOKENWIRE_VOICES_DIR=/voices
WORKDIR /opt/tokenwire
COPY constraints.txt .


# The default build of torch would bring gigabytes of CUDA libraries.
FROM base AS torch
RUN pip install --constraint constraints.txt --no-deps torch \
    --index-url https://download.pytorch.org/whl/cpu


FROM base AS router
COPY . .
RUN pip install --constraint constraints.txt ".[redis]"
USER 2000:0
EXPOSE 8000
ENTRYPOINT ["tokenwire-router"]


FROM torch AS router-speech
COPY . .
RUN pip install --constraint constraints.txt ".[redis,speech]"
USER 2000:0
EXPOSE 8000
ENTRYPOINT ["tokenwire-router"]


# PyPI's torch brings its own CUDA libraries, so the host has to supply only the driver.
FROM base AS router-speech-gpu
COPY . .
RUN pip install --constraint constraints.txt ".[redis,speech]"
# With no GPU it then fails at start-up, where "auto" would stutter on the CPU.
ENV TOKENWIRE_CODEC_DEVICE=cuda NVIDIA_DRIVER_CAPABILITIES=compute,utility
# GKE mounts the driver here, and does not tell the dynamic linker.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64:/usr/local/nvidia/lib
USER 2000:0
EXPOSE 8000
ENTRYPOINT ["tokenwire-router"]


FROM torch AS worker
COPY . .
RUN pip install --constraint constraints.txt ".[transformers]"
USER 2000:0
EXPOSE 50051
ENTRYPOINT ["tokenwire-worker"]


FROM vllm/vllm-openai:v0.32.0 AS worker-gpu
RUN install --directory --owner 2000 --mode 775 /cache
WORKDIR /opt/tokenwire
COPY . .
# No constraints: the image's own versions of torch and transformers must stay.
RUN uv pip install --system --no-cache ".[vllm]"
ENV HOME=/cache TOKENWIRE_HOST=0.0.0.0 TOKENWIRE_ENGINE=vllm
USER 2000:0
EXPOSE 50051
ENTRYPOINT ["tokenwire-worker"]

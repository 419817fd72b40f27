# From the repository's root: docker build -f scripts/cluster/Dockerfile -t sweeper:0.1.0 .
# torch's Linux wheels bring their own CUDA libraries; a node needs only the driver and the container toolkit.
FROM python:3.11-slim
# KubeRay's health probes use wget; Ray's cluster launcher reaches its workers with ssh and rsync.
RUN apt-get update && apt-get install -y --no-install-recommends wget rsync openssh-client \
  && rm -rf /var/lib/apt/lists/*
COPY pyproject.toml constraints.txt README.md LICENSE /opt/sweeper/
COPY sweeper /opt/sweeper/sweeper
COPY search_spaces /opt/sweeper/search_spaces
RUN pip install --no-cache-dir --constraint /opt/sweeper/constraints.txt /opt/sweeper boto3
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
ENV RAY_USAGE_STATS_ENABLED=0 MLFLOW_DISABLE_TELEMETRY=true

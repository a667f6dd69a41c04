# From the top of the checkout:
#   docker build --file cluster/Dockerfile --tag raytransfer .
# PyPI's torch brings its own CUDA libraries, so one image serves CPU and GPU nodes.
FROM python:3.14-slim-trixie

# KubeRay's probes call wget. Ray's autoscaler sets up new nodes with ssh and rsync.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends openssh-client procps rsync wget \
    && rm -rf /var/lib/apt/lists/*

COPY pyproject.toml constraints.txt README.md /opt/raytransfer/
COPY raytransfer /opt/raytransfer/raytransfer
# Ray's AWS autoscaler runs in this image, and needs boto3.
# hadolint ignore=DL3013
RUN pip install --no-cache-dir --constraint /opt/raytransfer/constraints.txt /opt/raytransfer boto3 \
    && useradd --create-home --uid 1000 ray \
    && install --directory --owner ray --mode 700 /home/ray/.ray

USER 1000
# Without this, Ray's launcher mounts the token under /root.
ENV HOME=/home/ray
WORKDIR /home/ray
COPY --chown=1000 tune_configs tune_configs

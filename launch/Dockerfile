# The image for launch/gke.sh. From the repository root:
#   docker build --platform=linux/amd64 -f launch/Dockerfile -t IMAGE .
FROM python:3.14-slim
ENV PYTHONUNBUFFERED=1

# Flagfiles name each other by paths from here.
WORKDIR /ppd_jax
COPY README.md pyproject.toml setup.cfg ./
COPY ppd_jax ppd_jax
RUN pip install --no-cache-dir '.[tpu]'

# Last, so that a changed flagfile installs nothing again.
COPY launch launch

FROM python:3.11-slim

# The CPU build of torch is a tenth of the size. For a GPU, pass --build-arg TORCH_INDEX=https://pypi.org/simple.
ARG TORCH_INDEX=https://download.pytorch.org/whl/cpu
WORKDIR /source
COPY constraints.txt .
RUN pip install --no-cache-dir --constraint constraints.txt --index-url "$TORCH_INDEX" torch
COPY pyproject.toml README.md LICENSE ./
COPY traffic_tfm traffic_tfm
COPY pipelines pipelines
COPY service service
RUN pip install --no-cache-dir --constraint constraints.txt '.[postgres]' \
    && useradd --uid 1000 --no-create-home traffic \
    && install -d -o traffic /project /artifacts

ENV HOME=/tmp PYTHONUNBUFFERED=1 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_MODEL_CATALOG_URI=""
USER traffic
WORKDIR /project
CMD ["traffic-tfm", "--help"]

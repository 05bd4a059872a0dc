# Three images: `train`, `serve` and `mlflow`. `make images` builds them from the top of the repository.
# PyTorch's wheels bring CUDA with them, so a node needs only NVIDIA's driver and container toolkit.
ARG PYTHON=python:3.11-slim-bookworm

FROM ${PYTHON} AS base
ENV PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/opt/constraints.txt PYTHONUNBUFFERED=1
COPY constraints.txt /opt/
RUN useradd --create-home --uid 1000 ftn
WORKDIR /home/ftn

FROM base AS mlflow
RUN pip install 'mlflow[auth]' psycopg2-binary boto3
USER 1000

FROM base AS wheel
COPY . /source
RUN pip wheel --no-deps --wheel-dir /wheel /source

FROM base AS requirements
COPY pyproject.toml /opt/
RUN python -c "import tomllib; print(*tomllib.load(open('/opt/pyproject.toml', 'rb'))['project']['dependencies'], sep='\n')" \
    > /opt/requirements.txt

# The dependencies have layers of their own, so that a change to the code rebuilds and pushes little.
FROM base AS dependencies
# KubeRay's probes use wget.
RUN apt-get update && apt-get install --yes --no-install-recommends wget && rm -rf /var/lib/apt/lists/*
# An index with another build of PyTorch, such as the one for CPUs. The next step installs what that build needs.
ARG TORCH_INDEX=""
RUN if [ -n "${TORCH_INDEX}" ]; then pip install --no-deps --index-url "${TORCH_INDEX}" torch torchvision; fi
COPY --from=requirements /opt/requirements.txt /opt/
RUN pip install --requirement /opt/requirements.txt
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility \
    LD_LIBRARY_PATH=/usr/local/nvidia/lib64 \
    PATH=${PATH}:/usr/local/nvidia/bin

FROM dependencies AS serve
COPY --from=wheel /wheel /opt/wheel
RUN pip install --no-deps /opt/wheel/*.whl
USER 1000

FROM dependencies AS train
# The compiled training step needs g++, and pyiqa's OpenCV the two libraries.
RUN apt-get update && apt-get install --yes --no-install-recommends g++ libgl1 libglib2.0-0 \
    && rm -rf /var/lib/apt/lists/*
# Further packages, such as a plug-in, or pyiqa, whose licence forbids commercial use.
ARG PACKAGES=""
COPY --from=wheel /wheel /opt/wheel
RUN pip install /opt/wheel/*.whl ${PACKAGES}
USER 1000

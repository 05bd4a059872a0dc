PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DOCKER ?= docker
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
IMAGE = $(if $(REGISTRY),$(REGISTRY)/)ftn-$*:$(TAG)

.PHONY: quickstart test test-services test-gpu lint pins images

quickstart: $(INSTALLED)
	$(BIN)/ftn sweep quickstart

test: $(INSTALLED)
	$(BIN)/pytest -n 2

# Tests that need a package index, a browser or a server. .ci/run installs what they need.
test-services: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,iqa]'
	$(BIN)/pytest -m service

# Runs with the Python at hand, and needs neither Ray nor MLflow. DATA='TRAIN VALIDATION TEST' adds the benchmark.
test-gpu:
	$(PYTHON) -m pytest tests/gpu
	$(if $(DATA),$(PYTHON) -m benchmarks.speed.gpu $(DATA))

lint: $(INSTALLED)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Records the versions in .venv as the ones that CI and images use.
pins:
	$(BIN)/pip list --format=freeze --exclude ftn-platform --exclude pip > constraints.txt

# Builds the images and, given REGISTRY=HOST/PATH, pushes them. PACKAGES=pyiqa adds to the training image.
images: image-train image-serve image-mlflow

image-%:
	$(DOCKER) build --file k8s/Dockerfile --target $* --build-arg PACKAGES='$(PACKAGES)' --tag $(IMAGE) .
	$(if $(REGISTRY),$(DOCKER) push $(IMAGE))

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

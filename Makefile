PYTHON ?= python3
BIN := .venv/bin
INSTALLED := .venv/.installed
DOCKER ?= docker
TAG ?= $(shell sed -n 's/^version = "\(.*\)"/\1/p' pyproject.toml)
IMAGE = $(if $(REGISTRY),$(REGISTRY)/)ftn-$*:$(TAG)

.PHONY: quickstart test test-services test-cluster test-gpu lint pins images

quickstart: $(INSTALLED)
	$(BIN)/ftn sweep quickstart

test: $(INSTALLED)
	$(BIN)/pytest -n 2

# Tests that need a package index, a browser or a server. .ci/run installs what they need.
test-services: $(INSTALLED)
	$(BIN)/pip install --quiet --constraint constraints.txt --editable '.[dev,iqa]'
	$(BIN)/pytest -m service

# Follows docs/operations.md on the cluster in KUBECONFIG, in a namespace of its own. Without KUBECONFIG, it starts
# the cluster of tests/e2e/contained.sh from the folder CLUSTER.
test-cluster: $(INSTALLED)
ifndef KUBECONFIG
	@command -v kuberay-operator >/dev/null && test -d '$(CLUSTER)' || \
		{ echo "Set KUBECONFIG, or put kuberay-operator on the PATH and set CLUSTER. See docs/operations.md."; exit 2; }
endif
	FTN_TEST_IMAGES='$(subst ftn-:,ftn-%s:,$(IMAGE))' $(if $(KUBECONFIG),,tests/e2e/contained.sh '$(CLUSTER)') \
		$(BIN)/pytest tests/e2e --verbose --durations=0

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

# Builds the images and, given REGISTRY=HOST/PATH, pushes them. DOCKER=buildah needs no Docker.
# PACKAGES=pyiqa adds to the training image. TORCH_INDEX=URL takes PyTorch from there, such as its build for CPUs.
images: image-train image-serve image-mlflow

image-%:
	BUILDAH_LAYERS=true $(DOCKER) build --file k8s/Dockerfile --target $* --tag $(IMAGE) \
		--build-arg PACKAGES='$(PACKAGES)' --build-arg TORCH_INDEX='$(TORCH_INDEX)' .
	$(if $(REGISTRY),$(DOCKER) push $(IMAGE))

$(INSTALLED): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/pip install --constraint constraints.txt --editable '.[dev]'
	touch $@

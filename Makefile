PYTHON ?= python3
MODEL ?= HuggingFaceTB/SmolLM2-135M-Instruct
SPEECH ?= maya-research/maya1
BIN := .venv/bin
LOCAL_VLLM := VLLM_NO_USAGE_STATS=1 DO_NOT_TRACK=1 VLLM_HOST_IP=127.0.0.1 GLOO_SOCKET_IFNAME=lo
# Tests mostly wait, so they run side by side, each model on one thread.
PYTEST := OMP_NUM_THREADS=1 $(BIN)/pytest
PARALLEL_PYTEST := $(PYTEST) --numprocesses 3 --dist loadgroup

# Without bytecode caches, every process that a test starts would compile its imports again.
unexport PYTHONDONTWRITEBYTECODE

FOLDER_TESTS := $(addprefix test-,commands limits microphone realtime)
EXTERNAL_TESTS := $(addprefix test-,browser clients cluster deploy images livekit package pipecat scoring speech voice-agents)
BENCHMARKS := $(addprefix bench-,conversation image limits live routes routing screenshots templates transcribe transformers vllm)

.PHONY: run install lint format constraints protos check-gpu check-protos chaos plot
.PHONY: test test-all test-lowest test-vllm $(FOLDER_TESTS) $(EXTERNAL_TESTS)
.PHONY: bench bench-speech check-benchmarks $(BENCHMARKS)

run: .venv/runnable
	@exec $(BIN)/tokenwire serve --model "$(MODEL)" $(ARGS)

install: .venv/installed

lint: install
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports --no-cache --no-logo

format: install
	$(BIN)/ruff check --fix-only .
	$(BIN)/ruff format .

# ---- Tests ----

test: install
	$(PARALLEL_PYTEST) -m "not slow and not external" $(ARGS)

test-all: test .venv-lm-eval/installed
	$(PARALLEL_PYTEST) -m "slow and not external" $(ARGS)

$(FOLDER_TESTS): test-%: install
	$(PYTEST) tests/$* $(ARGS)

# The marker selects the tests. The path only saves importing all the others.
$(EXTERNAL_TESTS): test-%: install
	$(BIN)/pytest -m $(or $(MARKER_$*),$*) $(or $(TESTS_$*),tests/$*) $(ARGS)

TESTS_cluster := -sv tests/cluster
TESTS_images := tests/deploy
TESTS_livekit := tests/speech/test_livekit.py
TESTS_package := tests/packaging
TESTS_pipecat := tests/speech/test_pipecat.py
TESTS_scoring := -s tests/speech/test_scoring.py
TESTS_speech := -s tests/speech/test_checkpoint.py
TESTS_voice-agents := tests/voice_agents
MARKER_speech := weights
MARKER_voice-agents := voice_agents

test-clients test-livekit test-pipecat: test-%: .venv-%/installed
test-voice-agents: .venv-clients/installed .venv-livekit/installed .venv-pipecat/installed
test-clients: export PATH := $(CURDIR)/.venv-clients/programs/bin:$(PATH)
test-cluster: export CLUSTER := $(CLUSTER)
test-cluster: export IMAGE := $(IMAGE)
test-speech: export SPEECH := $(SPEECH)
test-vllm bench-vllm: export TOKENWIRE_TEST_VLLM_PYTHON := $(CURDIR)/.venv-vllm/bin/python

test-lowest: .venv-lowest/installed
	OMP_NUM_THREADS=1 .venv-lowest/bin/pytest tests/text tests/bicodec tests/snac tests/worker \
		tests/engines/test_transformers_images.py tests/engines/test_transformers_models.py tests/engines/test_transformers_sampling.py $(ARGS)

test-vllm: install .venv-lm-eval/installed .venv-vllm/installed
	$(LOCAL_VLLM) .venv-vllm/bin/pytest --noconftest -m vllm tests/engines/vllm
	$(PARALLEL_PYTEST) -m "not transformers" tests/engines tests/api/test_real_*.py $(ARGS)

# GPU_PYTHON is a Python that has the dependencies already. Without it, this uses .venv.
check-gpu: $(if $(GPU_PYTHON),,install)
	PYTHONPATH=protos:common:router:worker $(or $(GPU_PYTHON),$(BIN)/python) -m benchmarks.check_gpu $(ARGS)

chaos: install
	$(BIN)/python -m tests.fleet.chaos $(SEED) $(ARGS)

# ---- Benchmarks ----

bench: install .venv-smg/installed
	FASTOKENS_BPE_THREADS=1 $(BIN)/python -m benchmarks.router $(ARGS)

$(BENCHMARKS): bench-%: install
	$(BIN)/python -m benchmarks.$(or $(MODULE_$*),$*) $(ARGS)

MODULE_live := live_voice
MODULE_transcribe := transcription
MODULE_transformers := transformers_engine
MODULE_vllm := vllm_overhead

bench-transcribe: .venv-faster-whisper/installed
bench-vllm: .venv-vllm/installed

bench-speech: install
	$(BIN)/python -m benchmarks.codec $(ARGS)
	$(BIN)/python -m benchmarks.speech_memory $(ARGS)
	$(BIN)/python -m benchmarks.speech_load $(ARGS)

# Short runs that check the replies. Their figures are noise.
check-benchmarks: install
	$(MAKE) --jobs 1 bench bench-conversation bench-image bench-limits bench-live bench-routes bench-routing bench-screenshots bench-speech bench-templates bench-transcribe ARGS=--quick
	$(MAKE) bench-transformers ARGS="--rounds 1 --requests 2"

# FIGURES is a file from `make bench ARGS="--json FILE"`.
plot: .venv-plot/installed
	.venv-plot/bin/python -P benchmarks/router/plot.py "$(FIGURES)" docs/images/router.png

# ---- Environments ----

.venv/runnable: EXTRAS := transformers,speech
.venv/installed: EXTRAS := transformers,speech,redis,tracing,dev
.venv/runnable .venv/installed: pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	@echo "Installing into .venv, which takes a few minutes the first time."
	$(BIN)/pip install --constraint constraints.txt --editable ".[$(EXTRAS)]"
	@touch .venv/runnable $@

.venv-clients/installed: tests/clients/install.sh tests/clients/package.json
	PYTHON="$(PYTHON)" tests/clients/install.sh
	@touch $@

.venv-lm-eval/installed: .venv/installed tests/engines/install-lm-eval.sh
	tests/engines/install-lm-eval.sh
	@touch $@

.venv-lowest/installed: pyproject.toml tests/packaging/lowest_versions.py
	$(PYTHON) -m venv $(@D)
	$(PYTHON) tests/packaging/lowest_versions.py > $(@D)/lowest.txt
	$(@D)/bin/pip install --quiet --no-compile --constraint $(@D)/lowest.txt --editable ".[transformers,speech]" \
		hypothesis jsonschema openai psutil pytest pytest-asyncio pytest-timeout pytest-xdist snac websockets
	@touch $@

.venv-vllm/installed: pyproject.toml tests/engines/install-vllm.sh
	PYTHON="$(PYTHON)" tests/engines/install-vllm.sh .venv-vllm
	@touch $@

PACKAGES_faster-whisper := --no-compile faster-whisper==1.2.1 ctranslate2==4.9.5 "av<19"
PACKAGES_livekit := livekit-agents==1.8.10 livekit-plugins-openai==1.8.9
PACKAGES_pipecat := --no-compile pipecat-ai==1.15.0
PACKAGES_plot := matplotlib
PACKAGES_smg := smg==1.13.0 smg-grpc-proto==0.4.28 hpack==4.1.0
# Stubs run on any runtime newer than their generator, so this one is old.
PACKAGES_protoc := grpcio-tools==1.71.2 mypy-protobuf==3.6.0 protobuf==5.29.5

.venv-%/installed:
	$(PYTHON) -m venv $(@D)
	$(@D)/bin/pip install --quiet $(PACKAGES_$*)
	@touch $@

# Records the versions in .venv as the tested ones.
constraints:
	{ echo "# The versions that the tests ran on. Written by 'make constraints'."; \
	  $(BIN)/pip freeze --exclude-editable | sed 's/+cpu$$//'; } > constraints.txt

# ---- Stubs ----

generate_stubs = PATH="$(CURDIR)/.venv-protoc/bin:$$PATH" python -m grpc_tools.protoc -Iprotos \
	--python_out=$(1) --grpc_python_out=$(1) --mypy_out=quiet:$(1) --mypy_grpc_out=quiet:$(1) \
	protos/tokenwire_protos/v1/*.proto

protos: .venv-protoc/installed
	$(call generate_stubs,protos)

check-protos: .venv-protoc/installed
	@fresh=$$(mktemp -d) && trap 'rm -r "$$fresh"' EXIT && $(call generate_stubs,"$$fresh") && \
	diff -r -x __init__.py -x __pycache__ -x '*.proto' "$$fresh/tokenwire_protos/v1" protos/tokenwire_protos/v1 \
	|| { echo "The stubs do not match the .proto files: run 'make protos'."; exit 1; }

PYTHON ?= python3
BIN := .venv/bin
INSTALL := $(BIN)/python -m pip install --disable-pip-version-check
TORCH := $(shell grep '^torch==' requirements.txt)
HAS_CUDA := $(BIN)/python -c 'import sys, torch; sys.exit(not torch.version.cuda)' 2>/dev/null
SITE := import sysconfig; print(sysconfig.get_path("purelib"))

COMMANDS := $(BIN)/agent-trainer $(BIN)/agent-analysis
TRL_RELEASES := 1.20.0 1.10.0 1.0.0

.PHONY: setup setup-gpu run test-quick test test-all test-install resolve-gpu test-slurm test-vllm test-ecosystem fuzz lint reference site gpu-check bench bench-quick bench-neighbour bench-memory bench-scaling bench-async bench-waiting bench-kills bench-journal bench-limits bench-soak

setup: .venv/installed $(COMMANDS)

# Into the same .venv, and always the CUDA build, since a login node has no GPU to tell by.
# Only === refuses a CPU build of the same version. flash-attn is optional, and is left out.
setup-gpu: $(BIN)/python $(COMMANDS)
	$(HAS_CUDA) || $(INSTALL) '$(subst ==,===,$(TORCH))'
	@$(HAS_CUDA) || { echo "pip found no CUDA build of torch: point it at an index that has one"; exit 1; }
	$(INSTALL) -r requirements-gpu.txt
	touch .venv/core .venv/installed

# Overrides go in ARGS, as in: make run ARGS="run.seed=1"
run: .venv/core $(COMMANDS)
	$(BIN)/python main.py $(ARGS)

# Tests are dealt out by file, so that a file's shared runs are made once.
TEST := $(BIN)/python -m pytest -n 2 --dist loadfile
QUICK_TESTS := $(addprefix tests/agent_trainer/,algo data/test_rows.py data/test_sources.py \
		chat/test_prompts.py chat/test_transcript.py model/test_tree.py rollout/test_reply.py \
		learner/test_head.py store/test_store.py gateway/test_openai.py hooks/test_tools.py test_scoring.py) \
	$(addprefix tests/envs/,test_board.py test_env.py test_maps.py) \
	$(addprefix tests/analysis/,test_failures.py test_map.py) tests/test_stored_runs.py

test-quick: setup
	$(TEST) $(QUICK_TESTS) $(ARGS)

test: setup
	$(TEST) -m "not slow" --ignore-glob "tests/black_box*" $(ARGS)

test-all: setup
	$(TEST) $(ARGS)

test-install: setup
	$(BIN)/python -m pytest tests/installs.py $(ARGS)

# Checks from the packages' metadata that vLLM fits our pins. It installs nothing.
resolve-gpu: setup
	$(BIN)/uv pip compile --quiet --system-certs --python $(BIN)/python \
		--python-platform x86_64-manylinux_2_28 requirements-gpu.txt >/dev/null

reference: setup
	$(BIN)/python -m docs.tools.write_reference

site: setup
	$(BIN)/mkdocs build $(ARGS)

test-slurm: setup
	tests/slurm/with_slurm.sh $(BIN)/python -m pytest tests/slurm $(ARGS)

test-vllm: .venv-vllm/installed
	.venv-vllm/bin/python -c 'import vllm'
	.venv-vllm/bin/python -m pytest tests/with_vllm $(ARGS)

test-ecosystem: .venv-ecosystem/installed
	.venv-ecosystem/bin/python -c 'import gem, openenv, verifiers'
	.venv-ecosystem/bin/python -m pytest tests/ecosystem $(ARGS)

# Ten minutes for each parser. FUZZ_SEED=1 in the environment gives other inputs.
fuzz: setup
	FUZZ_SECONDS=600 $(BIN)/python -m pytest -n 2 -rP tests/fuzz $(ARGS)

# With a GPU it takes up to ten minutes. Without one it runs at a tiny size.
gpu-check: .venv/core
	$(BIN)/python -m agent_trainer.gpu_check $(ARGS)

# Run nothing beside these. ARGS="--out FOLDER" goes on from what that folder has.
bench: .venv-bench/installed .venv-vllm/installed
	.venv-bench/bin/python -m benchmarks.speed --trl $(TRL_RELEASES:%=.venv-bench/trl/%) \
		--vllm .venv-vllm/bin/python $(ARGS)

bench-quick: setup
	$(BIN)/python -m benchmarks.speed --quick --repeats 1 $(ARGS)

bench-scaling: setup
	$(BIN)/python -m benchmarks.speed.scaling $(ARGS)

bench-async: setup
	$(BIN)/python -m benchmarks.overlap $(ARGS)

bench-waiting: setup
	$(BIN)/python -m benchmarks.waiting $(ARGS)

bench-neighbour: setup
	$(BIN)/python -m benchmarks.neighbour $(ARGS)

bench-memory: setup
	$(BIN)/python -m benchmarks.memory $(ARGS)

bench-kills: setup
	$(BIN)/python -m benchmarks.kills $(ARGS)

bench-journal: setup
	$(BIN)/python -m benchmarks.gateway.kills $(ARGS)
	$(BIN)/python -m benchmarks.gateway.throughput

bench-limits: setup
	$(BIN)/python -m benchmarks.gateway.limits

bench-soak: setup
	$(BIN)/python -m benchmarks.soak $(ARGS)

lint: setup
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

$(BIN)/python:
	@$(PYTHON) -c 'import sys; sys.exit(0 if sys.version_info >= (3, 11) else \
		"Python 3.11 or newer is needed: name one, as in make setup PYTHON=python3.11")'
	$(PYTHON) -m venv .venv

# The commands that pip would install, but on the checkout's own code.
$(BIN)/agent-trainer: MODULE := agent_trainer
$(BIN)/agent-analysis: MODULE := analysis
$(COMMANDS): | $(BIN)/python
	printf '%s\n' '#!/bin/sh' 'bin=$$(cd "$$(dirname "$$0")" && pwd)' \
		'PYTHONPATH="$$bin/../..$${PYTHONPATH:+:$$PYTHONPATH}" exec "$$bin/python" -P -m $(MODULE) "$$@"' >$@
	chmod +x $@

# What training needs, at the tested versions: no extra, no test tool, and nothing to compile.
# Without a GPU it first asks for torch's CPU build, which spares Linux gigabytes of CUDA.
.venv/core: requirements.txt pyproject.toml | $(BIN)/python
	@$(BIN)/python -c 'import torch' 2>/dev/null || command -v nvidia-smi >/dev/null || [ "$$(uname)" != Linux ] || \
		$(INSTALL) --no-deps $(TORCH_INDEX:%=--index-url %) '$(TORCH)+cpu' || \
		echo "pip found no CPU build of torch, so it takes the usual one. TORCH_INDEX=URL names an index that has it."
	$(BIN)/python -c 'import tomllib; print(*tomllib.load(open("pyproject.toml", "rb"))["project"]["dependencies"], sep="\n")' >$@.txt
	$(INSTALL) -c requirements.txt -r $@.txt
	touch $@

.venv/installed: .venv/core
	$(INSTALL) -r requirements.txt
	touch $@

.venv-vllm/installed: requirements.txt tests/with_vllm/install_stand_in.sh
	tests/with_vllm/install_stand_in.sh $(PYTHON) .venv-vllm
	touch $@

# It sees the packages of .venv behind its own, so torch is not installed a second time.
.venv-ecosystem/installed: .venv/installed tests/ecosystem/requirements.txt
	$(PYTHON) -m venv --clear .venv-ecosystem
	$(BIN)/python -c '$(SITE)' >"$$(.venv-ecosystem/bin/python -c '$(SITE)')/base.pth"
	.venv-ecosystem/bin/pip install --disable-pip-version-check -r tests/ecosystem/requirements.txt
	touch $@

.venv-bench/installed: requirements.txt benchmarks/requirements.txt
	$(PYTHON) -m venv --clear .venv-bench
	.venv-bench/bin/pip install --disable-pip-version-check -r benchmarks/requirements.txt
	for release in $(TRL_RELEASES); do \
		.venv-bench/bin/pip install --disable-pip-version-check --no-deps \
			--target .venv-bench/trl/$$release trl==$$release || exit; \
	done
	touch $@

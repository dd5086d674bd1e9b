# Every target sets up what it needs, in a .venv* folder here. PYTHON must be 3.10 or later.
PYTHON ?= python3
# For test-matrix: the two ends of the range that tokcompat supports.
OLDEST_PYTHON ?= python3.10
NEWEST_PYTHON ?= $(PYTHON)

BIN := $(if $(filter Windows_NT,$(OS)),Scripts,bin)
DEV := .venv/$(BIN)
INSTALL := -m pip install --quiet --disable-pip-version-check
# Work stealing keeps a file's tests, and so its fixtures, in one worker, and leaves none idle at the end.
PYTEST := -m pytest -n auto --dist worksteal
USUAL := not installs and not exhaustive
QUICK := -m '$(USUAL) and not real and not programs and not slow'
IN_THE_MATRIX := -m '$(USUAL) and not programs'
LOCK := uv pip compile --quiet --universal --no-header --no-annotate

.PHONY: demo test test-real lint test-matrix test-packaging test-action test-docker test-readers test-llama test-vllm test-trainers test-weights test-architectures test-keys architectures docs snapshots lock clean

demo:
	@echo "Installing tokcompat into .venv-demo"
	@python=$$($(PYTHON) action/install.py .venv-demo) && "$$python" examples/demo.py

# Needs no network. COVERAGE=1 measures lines and branches too, but not in the libraries' children, which are killed.
test: .venv/ready
ifdef COVERAGE
	$(DEV)/coverage erase
	$(DEV)/coverage run $(PYTEST) $(QUICK) $(ARGS)
	$(DEV)/coverage combine --quiet
	$(DEV)/coverage report
else
	$(DEV)/python $(PYTEST) $(QUICK) $(ARGS)
endif

# Downloads real tokenizers, drives the real runtimes, pre-commit and Git LFS, and runs the sweeps and random searches.
test-real: .venv/ready .venv-servers/ready
	PATH="$$PATH:$(CURDIR)/.venv-servers/vllm" $(DEV)/python $(PYTEST) -m '$(USUAL) and (real or programs or slow)' $(ARGS)

lint: .venv/ready
	$(DEV)/ruff check .
	$(DEV)/ruff format --check .
	$(DEV)/mypy --strict

test-matrix: .venv-oldest/ready .venv-newest/ready
	.venv-oldest/$(BIN)/python $(PYTEST) $(IN_THE_MATRIX) $(ARGS)
	.venv-newest/$(BIN)/python $(PYTEST) $(IN_THE_MATRIX) $(ARGS)

# The wheel, the hook's environment, and independent readers of action.yml and of our SARIF.
test-packaging: .venv/ready .venv-checkers/ready
	PATH="$(CURDIR)/.venv-checkers/$(BIN):$$PATH" $(DEV)/python -m pytest -m installs \
		tests/packaging/test_wheel.py tests/packaging/test_hook_install.py tests/packaging/test_checkers.py $(ARGS)

# Needs Linux and act.
test-action: .venv/ready
	$(DEV)/python -m pytest -m installs tests/packaging/test_act.py $(ARGS)

# Needs Linux, root and buildah. TOKCOMPAT_BASE_IMAGE names a local base image where no registry is in reach.
test-docker: .venv/ready
	$(DEV)/python -m pytest -m installs tests/packaging/test_image.py $(ARGS)

# Installs a dozen old releases of tokenizers and transformers, to check the reader rule's thresholds.
test-readers: .venv/ready
	$(DEV)/python -m pytest -m installs tests/rules/test_old_releases.py $(ARGS)

# Needs llama.cpp's llama-tokenize on PATH.
test-llama: .venv/ready
	$(DEV)/python -m pytest -m installs tests/formats/test_llama_cpp.py $(ARGS)

# The tests of servers again, with vLLM's Python front end in place of vllm-rs. It takes 3 GB.
test-vllm: .venv/ready .venv-vllm/ready
	TOKCOMPAT_TEST_VLLM=$(CURDIR)/.venv-vllm/$(BIN) $(DEV)/python -m pytest -m programs -k vllm tests/analysis/test_servers.py $(ARGS)

# Edits every key of the real folders' configs, and every field of a small file in each format, and holds the verdicts
# to the real readers. Takes minutes.
test-keys: .venv/ready
	$(DEV)/python $(PYTEST) -m exhaustive tests/rules/test_every_key.py tests/formats/test_every_field.py $(ARGS)

# Downloads 1 GB of published checkpoints, and runs them with torch for `loss` and `remap --apply`.
test-weights: .venv-torch/ready
	.venv-torch/$(BIN)/python -m pytest -m installs tests/weights/test_real_models.py tests/weights/test_loss.py $(ARGS)

# Holds training configs to the loaders of axolotl, TRL and LLaMA-Factory, and adapters to what PEFT saves.
test-trainers: .venv-trainers/ready
	.venv-trainers/$(BIN)/python -m pytest -m installs tests/gate/test_trainers.py $(ARGS)

# Builds every architecture of transformers at a tiny size, and runs it before and after `remap --apply`.
test-architectures: .venv-torch/ready
	OMP_NUM_THREADS=1 .venv-torch/$(BIN)/python -m pytest -m installs tests/weights/test_architectures.py $(ARGS)

architectures: .venv-torch/ready
	OMP_NUM_THREADS=1 .venv-torch/$(BIN)/python -m scripts.write_architecture_facts

docs: .venv/ready
	$(DEV)/tokcompat explain --format markdown > docs/rules.md

snapshots: .venv/ready
	TOKCOMPAT_UPDATE_SNAPSHOTS=1 $(DEV)/python -m pytest tests/reports/test_snapshots.py

# Needs uv. `make lock ARGS=--upgrade` moves to the newest releases.
lock:
	$(LOCK) $(ARGS) --generate-hashes --python-version 3.10 pyproject.toml -o requirements/runtime.txt
	echo 'tokenizers>=1,<2' | $(LOCK) $(ARGS) --generate-hashes --no-deps --python-version 3.11 - -o requirements/tokenizers-1.txt
	echo pyarrow | $(LOCK) $(ARGS) --generate-hashes --python-version 3.10 - -o requirements/parquet.txt
	$(LOCK) $(ARGS) --python-version 3.10 --extra dev pyproject.toml -o requirements/dev.txt

clean:
	rm -rf .venv .venv-* build dist

.venv/ready: pyproject.toml requirements/dev.txt
	$(PYTHON) -m venv .venv
	$(DEV)/python $(INSTALL) --requirement requirements/dev.txt --editable .
	touch $@

.venv-oldest/ready: pyproject.toml
	$(OLDEST_PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python $(INSTALL) --editable '.[test]' 'tokenizers==0.21.*'
	touch $@

# As the Action installs it with the input `tokenizers: 1`.
.venv-newest/ready: pyproject.toml
	$(NEWEST_PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python $(INSTALL) --editable '.[test]'
	$(@D)/$(BIN)/python $(INSTALL) --require-hashes --no-deps --requirement requirements/tokenizers-1.txt
	touch $@

# A second oracle: with TOKCOMPAT_TRANSFORMERS4_PYTHON set to this Python, the tests ask transformers 4 too.
.venv-transformers4/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python $(INSTALL) transformers==4.57.6 Jinja2 protobuf sentencepiece tiktoken
	touch $@

.venv-torch/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python $(INSTALL) --editable '.[test]' torch==2.13.0 transformers==5.27.1 pillow scipy
	touch $@

# The servers' source, which tests hold our account of them to, and the program vllm-rs.
.venv-servers/ready: .venv/ready
	$(DEV)/python $(INSTALL) --no-deps --no-compile --upgrade --target $(@D) vllm==0.36.0 sglang==1.0.1
	chmod +x $(@D)/vllm/vllm-rs
	touch $@

# vLLM's Python front end, which renders requests with no GPU and no weights.
.venv-vllm/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python $(INSTALL) --no-deps vllm==0.36.0
	$(@D)/$(BIN)/python scripts/vllm_requirements.py > $(@D)/requirements.txt
	$(@D)/$(BIN)/python $(INSTALL) --no-warn-conflicts torch==2.13.0 --requirement $(@D)/requirements.txt
	touch $@

.venv-checkers/ready:
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python $(INSTALL) check-jsonschema==0.40.0 sarif-tools==3.0.5 zizmor==1.33.1
	touch $@

# The trainers pin releases that exclude each other, so they come without their dependencies. Their loaders run on these.
.venv-trainers/ready: pyproject.toml
	$(PYTHON) -m venv $(@D)
	$(@D)/$(BIN)/python $(INSTALL) --editable '.[test]' torch==2.13.0 transformers==5.27.1 trl==1.20.0 peft==0.21.2 \
		addict av bitsandbytes colorama numba omegaconf pillow posthog pydantic
	$(@D)/$(BIN)/python $(INSTALL) --no-deps --ignore-requires-python axolotl==0.21.0 llamafactory==0.9.5
	touch $@

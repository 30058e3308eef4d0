PYTHON ?= python3
BIN := .venv/bin
READY := .venv/.ready
AS_ROOT = $(if $(filter 0,$(shell id -u)),,sudo)

.PHONY: browser setup demo test lint resolve reference

setup: $(READY)

$(READY): pyproject.toml constraints.txt
	$(PYTHON) -m venv .venv
	$(BIN)/python -m pip install --quiet --constraint constraints.txt --editable ".[dev]"
	touch $@

demo: $(READY)
	$(BIN)/inrfit image samples/cameraman.png --model lrnn

test: $(READY)
	GOMP_SPINCOUNT=3000 OMP_NUM_THREADS=1 $(BIN)/pytest -q -n logical --maxprocesses 4 --dist worksteal

# For tests/test_live.py, on Debian or Ubuntu. Without these programs, those tests are skipped.
browser:
	(command -v chromium || command -v chromium-browser || command -v google-chrome) \
		&& command -v glslangValidator \
		|| ($(AS_ROOT) apt-get update -qq \
			&& $(AS_ROOT) apt-get install -y -qq --no-install-recommends chromium glslang-tools)

lint: $(READY)
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# Writes docs/settings.md and docs/report.md; with CHECK=--check it only compares them.
reference: $(READY)
	$(BIN)/python docs/generate $(CHECK)

# The set-up must have wheels on each of these. torch's own need macOS 14.
PLATFORMS := x86_64-manylinux_2_28 aarch64-apple-darwin x86_64-pc-windows-msvc

resolve: $(READY)
	for platform in $(PLATFORMS); do \
		MACOSX_DEPLOYMENT_TARGET=14.0 $(BIN)/uv pip compile pyproject.toml --quiet --system-certs \
			--extra dev --constraints constraints.txt --only-binary :all: \
			--python-version 3.11 --python-platform $$platform > /dev/null || exit 1; \
	done

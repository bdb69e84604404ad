# Short names for the scripts in scripts/. docs/command-line.md describes the targets and their variables.
.PHONY: all run test test-ptx test-sanitize test-gpu-memory lint format clean
.NOTPARALLEL:

# MODEL and PROMPT reach the script through the environment, unexpanded by make or a shell.
unexport MODEL PROMPT
MAKEOVERRIDES :=
run: export TAMIS_RUN_MODEL := $(value MODEL)
run: export TAMIS_RUN_PROMPT := $(value PROMPT)

ifdef REQUIRE_GPU
export TAMIS_REQUIRE_GPU := $(REQUIRE_GPU)
endif

all:
	@scripts/build.sh build -DTAMIS_TESTS=OFF

run: all
	@scripts/run.sh

test:
	@scripts/test.sh build

test-ptx:
	@scripts/test.sh build-ptx -DTAMIS_CUDA=ON -DTAMIS_CUDA_ARCHITECTURES=compute_75

# Python cannot load a sanitized library, so of its tests only the command's run.
test-sanitize:
	@TAMIS_REQUIRE_GPU= TAMIS_PYTHON_TESTS='tests/python/test_cli*.py' \
		scripts/test.sh build-sanitize -DTAMIS_CUDA=OFF -DTAMIS_SANITIZE=address,undefined

test-gpu-memory:
	@scripts/install-packages.sh test
	@scripts/build.sh build -DTAMIS_TESTS=ON
	@scripts/test-gpu-memory.sh build

lint:
	@scripts/lint.sh

format:
	@scripts/lint.sh --fix

clean:
	rm -rf build build-*/

# Short names for the scripts in scripts/. docs/contributing.md describes the targets and their variables.
.PHONY: all run serve soak-server install package release wheel test test-packaging test-ptx test-sanitize test-gpu test-gpu-sanitizers cross-aarch64 fuzz bench lint format clean
.NOTPARALLEL:

# MODEL and PROMPT reach the script through the environment, unexpanded by make or a shell.
unexport MODEL PROMPT
MAKEOVERRIDES :=
run serve: export TAMIS_RUN_MODEL := $(value MODEL)
run: export TAMIS_RUN_PROMPT := $(value PROMPT)

# Not every shell expands the ~ of PREFIX=~/folder.
PREFIX ?= /usr/local
install: export TAMIS_PREFIX := $(patsubst ~/%,$(HOME)/%,$(PREFIX))

# Without bytecode, each process that the tests start would compile NumPy or PyTorch again.
unexport PYTHONDONTWRITEBYTECODE

ifdef REQUIRE_GPU
export TAMIS_REQUIRE_GPU := $(REQUIRE_GPU)
endif

all:
	@scripts/build.sh build -DTAMIS_TESTS=OFF -DTAMIS_PYTHON=OFF

run: all
	@scripts/run.sh

serve: all
	@scripts/run.sh serve $(FLAGS)

# CMake reads DESTDIR from the environment.
install: all
	@cmake --install build --prefix "$$TAMIS_PREFIX"

package:
	@scripts/package.sh build

release:
	@TAMIS_SIZE_LIMIT=30000000 scripts/package.sh build-release -DTAMIS_CUDA=ON -DTAMIS_CUDA_ARCHITECTURES=release

wheel:
	@scripts/wheel.sh build-wheel

test:
	@scripts/test.sh build -DTAMIS_PYTHON=ON

test-packaging:
	@scripts/test-packaging.sh

test-ptx:
	@scripts/test.sh build-ptx -DTAMIS_PYTHON=ON -DTAMIS_CUDA=ON -DTAMIS_CUDA_ARCHITECTURES=compute_75

# Python cannot load a sanitized library, so of its tests only those of programs run.
test-sanitize:
	@TAMIS_REQUIRE_GPU= TAMIS_PYTHON_TESTS='tests/python/test_cli*.py tests/python/test_examples.py' \
		scripts/test.sh build-sanitize -DTAMIS_CUDA=OFF -DTAMIS_SANITIZE=address,undefined $(SANITIZE_FLAGS)

test-gpu:
	@$(MAKE) --keep-going REQUIRE_GPU=1 test test-ptx test-gpu-sanitizers

test-gpu-sanitizers:
	@scripts/install-packages.sh test
	@scripts/build.sh build -DTAMIS_TESTS=ON
	@scripts/test-gpu-sanitizers.sh build

cross-aarch64:
	@scripts/cross-aarch64.sh

FUZZ_SECONDS ?= 600
fuzz:
	@scripts/fuzz.sh $(FUZZ_SECONDS) $(FUZZ_TARGETS)

SOAK_REQUESTS ?= 20000
soak-server:
	@scripts/soak-server.sh $(SOAK_REQUESTS)

DEVICE ?= cpu
bench:
	@scripts/bench.sh $(DEVICE) $(BENCHMARKS)

lint:
	@scripts/lint.sh

format:
	@scripts/lint.sh --fix

clean:
	rm -rf build build-*/

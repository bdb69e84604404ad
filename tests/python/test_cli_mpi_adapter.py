"""tamis/mpi.h: its test program under mpirun, and the header under other compilers' rules."""

import shutil
import subprocess
from pathlib import Path

import pytest
from cli_support import output_of
from mpi_support import built_with_mpi, mpirun

INCLUDE = Path(__file__).resolve().parents[2] / "include"


@pytest.fixture
def program(tamis):
    return built_with_mpi(tamis.path.parent / "tests" / "mpi_adapter")


@pytest.mark.parametrize("ranks", [1, 2, 3, 4, 5])
def test_the_adapter(program, ranks):
    assert output_of(mpirun([[program]] * ranks)) == b"passed\n"


def compile_header(compiler, *flags):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is absent")
    command = [compiler, "-fsyntax-only", f"-I{INCLUDE}", *flags, "/dev/stdin"]
    return subprocess.run(command, input=b"#include <tamis/mpi.h>\n", capture_output=True, check=False)


@pytest.mark.usefixtures("program")
@pytest.mark.parametrize("line", ["mpicc -xc -std=c99", "mpicxx -xc++ -std=c++11 -DOMPI_SKIP_MPICXX"])
def test_the_header_compiles_alone(line):
    output_of(compile_header(*line.split(), "-pedantic", "-Wall", "-Wextra", "-Wconversion", "-Werror"))


@pytest.mark.usefixtures("program")
def test_the_header_is_not_taken_for_mpis():
    assert b"<mpi.h> is not MPI's" in compile_header("mpicc", "-xc", f"-I{INCLUDE / 'tamis'}").stderr

"""Real MPI jobs, on this host alone."""

import os
import shutil
import subprocess

import pytest

ENVIRONMENT = {
    # Open MPI as root, and with more ranks than cores. Version 5 has its own name for some.
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_mpi_yield_when_idle": "1",
    # Shared memory and loopback only, without the system call that containers forbid.
    "OMPI_MCA_pml": "ob1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_btl_vader_single_copy_mechanism": "none",
    "OMPI_MCA_oob_tcp_if_include": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "NCCL_IB_DISABLE": "1",
    # MPI leaks, and the library of faults is loaded before the sanitizer's.
    "ASAN_OPTIONS": "detect_leaks=0:verify_asan_link_order=0",
}

# Without it, Open MPI takes two seconds to end a failed job. With it, ranks have no time to act on SIGTERM.
HASTE = {"OMPI_MCA_odls_base_sigkill_timeout": "0"}


def built_with_mpi(path):
    if not shutil.which("mpirun"):
        pytest.skip("mpirun is absent: install Open MPI")
    if not path.exists():
        pytest.skip(f"{path.name} was not built, since CMake found no MPI")
    return path


def mpirun(commands, *, cwd=None, env=HASTE):
    """Runs one command for each rank."""
    words = [str(word) for command in commands for word in (":", "-n", 1, *command)][1:]
    with subprocess.Popen(
        ["mpirun", *words],
        cwd=cwd,
        env=os.environ | ENVIRONMENT | env,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
    ) as process:
        try:
            output = process.communicate(timeout=120)
        except subprocess.TimeoutExpired:
            process.terminate()  # unlike a kill, it ends the ranks too
            raise
    return subprocess.CompletedProcess(process.args, process.returncode, *output)


def errors_of(result):
    """The launcher adds lines of its own."""
    return [line for line in result.stderr.decode().splitlines() if line.startswith("tamis: ")]


def assert_one_error(result, *words, status=1):
    assert result.returncode == status, result.stderr.decode()
    errors = errors_of(result)
    assert len(errors) == 1, result.stderr.decode()
    for word in words:
        assert word in errors[0]

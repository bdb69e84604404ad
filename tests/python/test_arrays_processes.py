"""dist_sort and dist_topk in three processes, against one stable sort of the joined array.

The test runs this file as a program, which imports PyTorch once and then forks the ranks.
"""

import importlib.util
import multiprocessing
import os
import signal
import subprocess
import sys
import threading
from unittest import mock

import numpy as np
import pytest
from array_support import assert_same, tamis

RANKS, CUTS = 3, [700, 700]  # of 1,000 keys, so rank 1 has none
KEYS, SECONDS = np.random.default_rng(0).integers(-9, 9, (2, 1000)).astype(np.float32)


def check_results(torch, rank):
    def own(array, cuts=CUTS):
        return np.split(array, cuts, -1)[rank]

    order = np.argsort(-KEYS, kind="stable")
    keys, indices, _ = tamis.dist_sort(torch.tensor(own(KEYS)), descending=True, return_indices=True)
    assert_same(keys.numpy(), own(KEYS[order]))
    assert_same(indices.numpy(), own(order))

    values, order = np.arange(1000, dtype=np.int16), np.lexsort((-SECONDS, KEYS))
    options = {"second_keys": own(SECONDS), "second_descending": True, "balanced": True}
    result = tamis.dist_sort(own(KEYS), own(values), **options)
    for part, array in zip(result, (KEYS, values, SECONDS), strict=True):
        assert_same(part, own(array[order], [334, 667]))

    rows = KEYS.reshape(2, 5, 100)
    order = np.argsort(rows, kind="stable")[..., :40]
    best, indices = tamis.dist_topk(own(rows, [70, 70]), 40, largest=False)
    assert_same(indices, order)
    assert_same(best, np.take_along_axis(rows, order, -1))

    pair = torch.distributed.new_group([0, 2])
    if rank == 1:
        with pytest.raises(ValueError, match="not in the group"):
            tamis.dist_sort(KEYS, group=pair)
    else:
        assert_same(tamis.dist_sort(own(KEYS), group=pair).keys, own(np.sort(KEYS)))


def check_refusals(rank):
    """Rank 1 errs, and is stopped by Python, by the extension and by the library in turn."""
    for bad, own_error, peer_error, words in [
        (KEYS[None], ValueError, RuntimeError, "one dimension"),
        (KEYS.astype(np.complex64), TypeError, RuntimeError, "real floats"),
        (KEYS.astype(np.int32), ValueError, ValueError, "differ in the type"),
    ]:
        with pytest.raises(own_error if rank == 1 else peer_error, match=words):
            tamis.dist_sort(bad if rank == 1 else KEYS)
    with pytest.raises(ValueError, match="3000, not 3001"):
        tamis.dist_topk(KEYS, 3001)
    with pytest.raises(ValueError, match="differ in"):
        tamis.dist_topk(KEYS, 1) if rank == 1 else tamis.dist_sort(KEYS)


def check_failures(dist, rank):
    """Each ruins a group. Rank 1 stays alive, so only its abort can free the others before the time limit."""

    def broken_off(group):
        with pytest.raises(RuntimeError, match="broke off"):
            tamis.dist_sort(KEYS, group=group)

    group = dist.new_group()
    if rank == 1:
        with (
            mock.patch.object(dist, "all_to_all_single", side_effect=MemoryError),
            pytest.raises(MemoryError),
        ):
            tamis.dist_sort(KEYS, group=group)
    else:
        broken_off(group)

    for error, timeout in [(KeyboardInterrupt, 600), (RuntimeError, 0.1)]:
        group = dist.new_group()
        if rank == 1:  # waits alone
            if error is KeyboardInterrupt:
                threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
            with pytest.raises(error):
                tamis.dist_sort(KEYS, group=group, timeout=timeout)
        dist.barrier()
        if rank != 1:
            broken_off(group)
        dist.barrier()


def run_rank(torch, rank, store):
    signal.alarm(120)  # ends a rank that hangs
    torch.distributed.init_process_group("gloo", f"file://{store}", rank=rank, world_size=RANKS)
    check_refusals(rank)
    check_results(torch, rank)
    check_failures(torch.distributed, rank)
    torch.distributed.destroy_process_group()


def test_ranks_in_three_processes(tmp_path):
    if not importlib.util.find_spec("torch"):
        pytest.skip("PyTorch is absent")
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run([sys.executable, __file__, tmp_path / "store"], env=environment, check=True)


if __name__ == "__main__":
    import torch

    fork = multiprocessing.get_context("fork")
    processes = [fork.Process(target=run_rank, args=(torch, rank, sys.argv[1])) for rank in range(RANKS)]
    for process in processes:
        process.start()
    for process in processes:
        process.join()
    sys.exit(any(process.exitcode for process in processes))

"""Which GPU architectures a build compiles for. This needs neither a GPU nor a toolkit."""

import subprocess

import pytest
from conftest import ROOT


@pytest.fixture
def choose(tmp_path):
    def choose(version, requested="", cards=""):
        script = tmp_path / "choose.cmake"
        script.write_text(f"""
            cmake_policy(VERSION 3.22)
            include("{ROOT}/cmake/CudaTargets.cmake")
            tamis_cuda_targets(targets "{requested}" "{cards}" {version} "sm_75\\nsm_87\\nsm_90\\n")
            message(STATUS "${{targets}}")
        """)
        result = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True)
        return result.stdout.removeprefix("-- ").strip().split(";"), result.stderr

    return choose


@pytest.mark.parametrize(
    ("requested", "cards", "old", "new"),
    [
        ("", "90", ["sm_90"], ["sm_90a"]),
        ("", "", ["compute_75", "sm_90"], ["compute_75", "sm_90a"]),
        ("sm_90a;sm_90", "87", ["sm_90"], ["sm_90a", "sm_90"]),
        ("compute_90a", "", ["compute_90"], ["compute_90a"]),
    ],
)
def test_older_toolkits_build_without_the_warpgroup_kernel(choose, requested, cards, old, new):
    for version in ("12.1.105", "12.4.131", "12.6.85"):
        targets, said = choose(version, requested, cards)
        assert targets == old
        assert "without the warpgroup kernel" in said
    for version in ("12.8.61", "13.0.88"):
        assert choose(version, requested, cards) == (new, "")


def test_a_card_that_nvcc_does_not_know_gets_ptx(choose):
    assert choose("12.4.131", cards="87;120") == (["sm_87", "compute_75"], "")


def test_a_release_has_ptx_for_jetson_orin_and_for_later_cards(choose):
    targets, _ = choose("12.8.61", "release")
    ptx = [int(target.removeprefix("compute_")) for target in targets if target.startswith("compute_")]
    assert min(ptx) <= 87
    assert 90 in ptx  # older PTX has no clusters and no copy engine
    with pytest.raises(subprocess.CalledProcessError) as refusal:
        choose("12.6.85", "release")
    assert "needs nvcc 12.8" in refusal.value.stderr

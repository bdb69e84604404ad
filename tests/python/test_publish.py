"""bench/publish.py, and that the pages show what bench/results.toml holds."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from cli_support import output_of

pytest.importorskip("tomllib")

ROOT = Path(__file__).resolve().parents[2]
FILES = [
    "README.md",
    "docs/speed.svg",
    "bench/results.toml",
    *(f"docs/{page.name}" for page in ROOT.glob("docs/*.md")),
]

NEW_SET = """
[sets.new]
hardware = ["h100"]
versions = ["torch"]
method = "Times."
separate_run = ["B"]
columns = ["case", "tamis", "A", "B"]
rows = [["won", 1.0, 9, 8], ["lost", 4000, 2000, ""], ["alone", 3, "", ""]]
comparisons = [{title = "New, beside llama.cpp", ours = "tamis", peers = ["A", "B"]}]
"""


def publish(root, *arguments):
    command = [sys.executable, ROOT / "bench/publish.py", "--root", root, *arguments]
    return subprocess.run(command, capture_output=True, timeout=300, check=False)


def append(path, text):
    path.write_text(path.read_text() + text)


@pytest.fixture
def copy(tmp_path):
    for name in FILES:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(ROOT / name, tmp_path / name)
    append(tmp_path / "bench/results.toml", NEW_SET)
    return tmp_path


def test_nothing_is_stale():
    output_of(publish(ROOT, "--check"))


def test_a_set_that_no_page_shows_is_refused(copy):
    result = publish(copy)
    assert result.returncode == 1
    assert result.stderr.startswith(b"new: ")


def test_a_new_set_is_stale_until_it_is_published(copy):
    append(copy / "docs/performance.md", "<!-- results: new -->\n<!-- end -->\n")
    result = publish(copy, "--check")
    assert result.returncode == 1
    assert b"stale: README.md, performance.md, speed.svg" in result.stderr

    pytest.importorskip("matplotlib")
    output_of(publish(copy))
    output_of(publish(copy, "--check"))
    page = (copy / "docs/performance.md").read_text()
    assert (
        "| won | 1.0 | 9 | 8 | 8.00 |\n| lost | 4,000 | 2,000 |  | **0.50** |\n| alone | 3 |  |  |  |" in page
    )
    assert "| New, beside llama.cpp † | 2.00 | **0.50** | 8.00 | 1 of 2 |" in page
    assert "- New, beside llama.cpp: 1 of 2 cases, at worst 0.50× (lost)." in (copy / "README.md").read_text()


SELECTION = """
[sets.selection]
hardware = ["h100"]
versions = ["torch"]
method = "Times."
columns = ["case", "tamis", "A", "B"]
shown = ["chosen"]
rows = [
  ["chosen", 1, 4, 4], ["hidden", 1, 8, 8], ["lost", 5, 4, 15],
  ["worst of A", 2, 1, 6], ["worst of B", 1, 2, 2],
]
comparisons = [{title = "A", ours = "tamis", peers = ["A"]}, {title = "B", ours = "tamis", peers = ["B"]}]
"""


@pytest.fixture
def selection(copy):
    (copy / "bench/results.toml").write_text((ROOT / "bench/results.toml").read_text() + SELECTION)
    (copy / "docs/feature.md").write_text("<!-- results: selection -->\n<!-- end -->\n")
    return copy


def test_a_selection_of_rows_hides_no_loss_and_no_worst_case(selection):
    output_of(publish(selection))
    page = (selection / "docs/feature.md").read_text()
    cases = [line.split(" | ")[0].removeprefix("| ") for line in page.splitlines() if line.startswith("| ")]
    assert cases == ["case", "chosen", "lost", "worst of A", "worst of B"]
    assert "shows 4 of 5 rows" in page
    assert "| **0.50** | 8.00 | 2 of 5 |" in (selection / "docs/performance.md").read_text()


def test_a_selection_of_a_missing_row_is_refused(selection):
    results = selection / "bench/results.toml"
    results.write_text(results.read_text().replace('shown = ["chosen"]', 'shown = ["misspelt"]'))
    result = publish(selection)
    assert result.returncode == 1
    assert b"misspelt" in result.stderr

"""The promises of docs/compatibility.md: the recorded interface, and a program and a file from 0.1."""

import re
import shutil

import pytest
from conftest import BUILD, ROOT
from install_support import attempt, run

FROZEN = ROOT / "tests/consumers/frozen-0.1"
SCRIPT = "scripts/interface.py"


def test_the_interface_is_the_recorded_one():
    run(ROOT / SCRIPT, "--build", BUILD)


@pytest.mark.parametrize("headers", [FROZEN, ROOT / "include"], ids=["as compiled then", "compiled again"])
def test_the_frozen_client_runs(headers, tmp_path):
    linking = ["-L", BUILD, f"-Wl,-rpath,{BUILD}", "-ltamis", "-lm"]
    run("cc", "-std=c11", "-Werror", "-I", headers, FROZEN / "client.c", *linking, "-o", tmp_path / "client")
    assert run(tmp_path / "client", FROZEN / "alphabet.gguf", tmp_path / "converted.gguf") == "all well\n"


def test_every_initializer_has_a_function_that_fills_a_struct_of_any_release(tmp_path):
    """Add a new struct to include/tamis/defaults.h and src/base/defaults.c."""
    headers = "".join(path.read_text() for path in (ROOT / "include/tamis").glob("*.h"))
    macros = re.findall(r"#define (\w+)(\(.*\))?[\s\\]*{[\s\\]*sizeof\((\w+)\)", headers)
    assert len(macros) == len(re.findall(r"void \w+_init\(", headers)) > 30
    checks = "".join(f"CHECK({kind}, {name}{re.sub('[a-z_]+', '0', rest)})\n" for name, rest, kind in macros)
    (tmp_path / "defaults.c").write_text(r"""
        #include <assert.h>
        #include <string.h>
        #include <tamis/tamis.h>
        #define CHECK(kind, initializer)                                          \
            for (size_t size = 4; size <= sizeof(kind) + 8; size += 4) {          \
                struct { kind value; char later[16]; } made, expected = {initializer}; \
                expected.value.struct_size = size;                                \
                memset((char *)&expected + size, 7, sizeof made - size);          \
                memset(&made, 7, sizeof made);                                    \
                kind##_init(NULL, size), kind##_init(&made.value, size);          \
                assert(memcmp(&made, &expected, sizeof made) == 0);               \
            }
        int main(void) {""" + checks + "}")  # fmt: skip
    linking = ["-L", BUILD, f"-Wl,-rpath,{BUILD}", "-ltamis"]
    run("cc", "-I", ROOT / "include", tmp_path / "defaults.c", *linking, "-o", tmp_path / "defaults")
    run(tmp_path / "defaults")


@pytest.fixture
def check_after(tmp_path):
    """Runs the check on a copy of the tree, after replacing a piece of one file."""
    for folder in ("include", "python/tamis", "scripts"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    (tmp_path / "tests").mkdir()
    shutil.copy(ROOT / "tests/interface.txt", tmp_path / "tests")
    (tmp_path / "CHANGELOG.md").write_text("")

    def check(name, old, new, *options):
        text = (tmp_path / name).read_text()
        assert old in text
        (tmp_path / name).write_text(text.replace(old, new, 1))
        return attempt(tmp_path / SCRIPT, "--build", BUILD, *options)

    return check


SORT, SAMPLE, BASELINE = "include/tamis/sort.h", "include/tamis/sample.h", "tests/interface.txt"
END = "} tamis_sort_options;"
BREAKS = {
    "a field inserted": (SORT, "    uint32_t flags;", "uint32_t a, b, flags;", "tamis_sort_options.flags"),
    "a field's type": (SORT, "uint32_t flags;", "float flags;", "tamis_sort_options.flags"),
    "implicit padding": (SORT, END, "int32_t more;" + END, "tamis_sort_options has implicit padding"),
    "a constant": (SORT, "DESCENDING = ", "DESCENDING = 2 * ", "constant TAMIS_SORT_DESCENDING"),
    "a parameter": (SORT, "size_t *bytes", "int32_t *bytes", "function tamis_sort_workspace"),
    "a default": (SAMPLE, "0, 1.0F, 0,", "0, 0.8F, 0,", "tamis_sampling.temperature"),
    "a fixed struct grown": (
        SAMPLE,
        "} tamis_sampling;",
        "uint64_t a; } tamis_sampling;",
        "size tamis_sampling",
    ),
    "a symbol gone": (BASELINE, "symbol ", "symbol tamis_old\nsymbol ", "symbol tamis_old"),
    "a flag gone": (BASELINE, "command ", "command run --old\ncommand ", "command run --old"),
    "a keyword renamed": ("python/tamis/_sampling.py", "min_p:", "least_p:", "tamis.sample: keyword min_p"),
}


@pytest.mark.parametrize("change", BREAKS)
def test_a_break_fails_and_cannot_be_recorded(check_after, change):
    *edit, named = BREAKS[change]
    result = check_after(*edit, "--record")
    assert result.returncode == 1
    assert any(named in line for line in (result.stdout + result.stderr).splitlines() if line[:3] != "new")


@pytest.mark.parametrize(
    ("release", "heading", "items", "accepted"),
    [
        ("Unreleased", "Upgrading", "- `tamis.sample(min_p=)` and\n  `tamis run --old` are gone.", True),
        ("Unreleased", "Upgrading", "- `tamis.sample(min_p=)` and `tamis run --older` are gone.", False),
        ("Unreleased", "Upgrading", "- `tamis.sample` and `run --old`.\n- `min_p` elsewhere.", False),
        ("Unreleased", "Fixed", "- `tamis.sample(min_p=)` and `tamis run --old` are gone.", False),
        ("0.1", "Upgrading", "- `tamis.sample(min_p=)` and `tamis run --old` are gone.", False),
    ],
)
def test_a_break_needs_an_upgrade_step(check_after, tmp_path, release, heading, items, accepted):
    (tmp_path / "CHANGELOG.md").write_text(f"# Changelog\n\n## {release}\n\n### {heading}\n\n{items}\n")
    with (tmp_path / BASELINE).open("a") as baseline:
        baseline.write("command run --old\n")
    result = check_after(*BREAKS["a keyword renamed"][:3], "--record")
    assert (result.returncode == 0) == accepted, result.stdout
    assert ("command run --old" not in (tmp_path / BASELINE).read_text()) == accepted


def test_growth_passes_only_once_it_is_recorded(check_after, tmp_path):
    result = check_after(SORT, END, "int64_t more;" + END + "enum { TAMIS_SORT_MORE = 0x200 };")
    assert result.returncode == 1
    assert [line.split(": ")[1] for line in result.stdout.splitlines() if line.startswith("new")] == [
        "field tamis_sort_options.more",
        "constant TAMIS_SORT_MORE",
    ]
    run(tmp_path / SCRIPT, "--build", BUILD, "--record")
    run(tmp_path / SCRIPT, "--build", BUILD)

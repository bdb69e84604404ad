"""The build under test, installed outside the checkout and then moved, and its packages."""

import re
import shlex
import shutil
import subprocess

import pytest
from conftest import BUILD, ROOT
from install_support import ALPHABET_AFTER_ABC, attempt, needed, run, symbols
from mpi_support import built_with_mpi, mpirun

GENERATE = ROOT / "examples/generate.c"
HEADERS = sorted(path.name for path in (ROOT / "include/tamis").iterdir())
STRICT = ["-Wall", "-Wextra", "-pedantic-errors", "-Werror", "-fsyntax-only"]


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    if not shutil.which("cmake"):
        pytest.skip("cmake is absent")
    folder = tmp_path_factory.mktemp("install")
    run("cmake", "--install", BUILD, "--prefix", folder / "first", env={"DESTDIR": folder / "stage"})
    assert not (folder / "first").exists()
    return (folder / "stage" / folder.relative_to("/") / "first").rename(folder / "moved here")


@pytest.fixture(scope="module")
def libraries(prefix):
    return next(prefix.rglob("libtamis.a")).parent


@pytest.fixture(scope="module")
def version(tamis):
    return run(tamis.path, "--version").split()[1]


def pkg_config(libraries, *options):
    return shlex.split(run("pkg-config", *options, "tamis", env={"PKG_CONFIG_PATH": libraries / "pkgconfig"}))


def assert_runs_a_model(root, alphabet):
    """The command under root, with the library that is there."""
    assert f"=> {root}/" in run("ldd", root / "bin/tamis")
    assert (
        run(root / "bin/tamis", "run", alphabet, "-p", "abc", "--temp", 0).strip()
        == ALPHABET_AFTER_ABC.strip()
    )


def test_the_command_runs_a_model(prefix, alphabet):
    assert_runs_a_model(prefix, alphabet)


def test_mpisort_finds_the_library(prefix):
    built_with_mpi(BUILD / "tamis-mpisort")
    assert f"=> {prefix}/" in run("ldd", prefix / "bin/tamis-mpisort")
    assert b"usage: tamis-mpisort" in mpirun([[prefix / "bin/tamis-mpisort", "--help"]]).stdout


def test_no_package_file_names_where_it_came_from(prefix):
    files = [*prefix.rglob("*.pc"), *prefix.rglob("*.cmake")]
    assert len(files) >= 4
    for path in files:
        assert str(ROOT) not in path.read_text()
        assert str(prefix.parent) not in path.read_text()


def test_both_libraries_expose_exactly_the_declared_functions(prefix, libraries):
    headers = "".join((prefix / "include/tamis" / name).read_text() for name in HEADERS)
    declared = set(re.findall(r"^TAMIS_API [^(;]*?(\w+)\(", headers, re.MULTILINE))
    assert "tamis_sort" in declared
    assert symbols(libraries / "libtamis.so", "--dynamic") == declared
    assert symbols(libraries / "libtamis.a", "--extern-only") == declared


@pytest.mark.parametrize("language", [("c", "c99"), ("c++", "c++11")], ids=lambda pair: pair[1])
@pytest.mark.parametrize("header", HEADERS)
def test_a_header_compiles_alone(prefix, header, language, tmp_path):
    compiler = ["cc"]
    if header == "mpi.h":
        if not shutil.which("mpicc"):
            pytest.skip("mpicc is absent: install Open MPI")
        compiler = ["mpicc", "-DOMPI_SKIP_MPICXX"]
    source = tmp_path / "source"
    source.write_text(f"#include <tamis/{header}>\n")
    run(*compiler, "-x", language[0], f"-std={language[1]}", *STRICT, "-I", prefix / "include", source)


def test_pkg_config_links_the_shared_library(libraries, version, alphabet, tmp_path):
    assert pkg_config(libraries, "--modversion") == [version]
    flags = pkg_config(libraries, "--cflags", "--libs")
    run("cc", GENERATE, *flags, f"-Wl,-rpath,{libraries}", "-o", tmp_path / "generate")
    assert f"libtamis.so.{version.split('.')[0]}" in needed(tmp_path / "generate")
    assert run(tmp_path / "generate", alphabet, "abc") == ALPHABET_AFTER_ABC


def test_a_static_program_may_use_the_names_that_tamis_uses_inside(libraries, alphabet, tmp_path):
    assert "attention_plan" in symbols(libraries / "libtamis.a")
    own = tmp_path / "own.c"
    own.write_text("int carve = 1, attention_plan = 2;\n")
    flags = ["-l:libtamis.a", "-Wl,--as-needed", *pkg_config(libraries, "--static", "--cflags", "--libs")]
    run("cc", GENERATE, own, *flags, "-o", tmp_path / "generate")
    assert not any("tamis" in name for name in needed(tmp_path / "generate"))
    assert run(tmp_path / "generate", alphabet, "abc") == ALPHABET_AFTER_ABC


def configure(source, folder, prefix, *options):
    return [
        "cmake",
        "-G",
        "Ninja",
        "-S",
        ROOT / source,
        "-B",
        folder,
        f"-DCMAKE_PREFIX_PATH={prefix}",
        *options,
    ]


def test_cmake_links_both_libraries(prefix, version, alphabet, tmp_path):
    run(*configure("tests/consumers/installed", tmp_path, prefix, f"-DWANTED_VERSION={version}"))
    run("cmake", "--build", tmp_path)
    for name, shared in (("with_tamis", True), ("with_static", False)):
        assert any("tamis" in library for library in needed(tmp_path / name)) == shared
        assert run(tmp_path / name, alphabet, "abc") == ALPHABET_AFTER_ABC

    result = attempt(*configure("tests/consumers/installed", tmp_path, prefix, "-DWANTED_VERSION=99"))
    assert result.returncode != 0
    assert f"version: {version}" in result.stderr


def test_the_examples_build_by_themselves(prefix, alphabet, tmp_path):
    run(*configure("examples", tmp_path, prefix))
    run("cmake", "--build", tmp_path)
    assert run(tmp_path / "generate", alphabet, "abc") == ALPHABET_AFTER_ABC


def test_the_manual_has_every_word_of_the_help(prefix):
    page = (prefix / "share/man/man1/tamis.1").read_text()
    names = re.findall(r"^  (\w+) ", run(prefix / "bin/tamis", "--help").split("\n\n")[2], re.MULTILINE)
    sections = dict(re.findall(r"^\.SS (\w+)\n(.*?)(?=^\.S[SH] )", page, re.MULTILINE | re.DOTALL))
    assert "run" in names
    assert list(sections) == names
    for name, section in sections.items():
        help_text = run(prefix / "bin/tamis", name, "--help")
        plain = re.sub(r"^\.[TP]P$|\\f[BR]|\\&", "", section, flags=re.MULTILINE)
        assert plain.replace("\\-", "-").replace("\\e", "\\").split() == help_text.split()[1:]
        # The help gives each form 34 columns, or a line to itself.
        lines = re.findall(r"^  (\S.*)", help_text, re.MULTILINE)
        forms = [line[:34].strip() if line[34:35] == " " and line[35].islower() else None for line in lines]
        tags = re.findall(r"^\.TP\n\\fB(.*)\\fR$", section.replace("\\-", "-"), re.MULTILINE)
        assert len(tags) == len(forms)
        assert all(form in (tag, None) for form, tag in zip(forms, tags, strict=True))


def test_the_shells_find_their_completions(prefix):
    places = {
        "bash": "bash-completion/completions/tamis",
        "zsh": "zsh/site-functions/_tamis",
        "fish": "fish/vendor_completions.d/tamis.fish",
    }
    for shell, place in places.items():
        assert (prefix / "share" / place).read_text() == run(prefix / "bin/tamis", "completion", shell)


def test_systemd_accepts_the_unit(prefix, tamis, tmp_path):
    if not shutil.which("systemd-analyze"):
        pytest.skip("systemd-analyze is absent")
    unit = (prefix / "lib/systemd/system/tamis.service").read_text()
    # It checks that the programs are there.
    unit = unit.replace("ExecStart=tamis ", f"ExecStart={tamis.path} ").replace("nvidia-modprobe", "true")
    (tmp_path / "tamis.service").write_text(unit)
    result = attempt("systemd-analyze", "verify", "--man=no", tmp_path / "tamis.service")
    assert result.returncode == 0, result.stderr
    assert "tamis.service" not in result.stderr


def pack(generator, folder):
    run("cpack", "--config", BUILD / "CPackConfig.cmake", "-G", generator, "-B", folder)


def test_the_archive_runs_where_it_is_unpacked(prefix, alphabet, tmp_path):
    pack("TGZ", tmp_path)
    (archive,) = tmp_path.glob("*.tar.gz")
    run("tar", "-xf", archive, cwd=tmp_path)
    root = tmp_path / archive.name.removesuffix(".tar.gz")
    assert_runs_a_model(root, alphabet)
    installed = {path.relative_to(prefix) for path in prefix.rglob("*") if path.name != "tamis-mpisort"}
    assert {path.relative_to(root) for path in root.rglob("*")} == installed


def test_the_debian_package_names_what_it_needs(alphabet, tmp_path):
    if not shutil.which("dpkg-shlibdeps"):
        pytest.skip("dpkg-shlibdeps is absent")
    if subprocess.run(
        ["dpkg-query", "--search", "libjson-c.so"], capture_output=True, check=False
    ).returncode:
        pytest.skip("json-c is not from a Debian package")
    pack("DEB", tmp_path)
    (package,) = tmp_path.glob("*.deb")
    depends = run("dpkg-deb", "--field", package, "Depends")
    assert "libjson-c" in depends
    assert not re.search("mpi|cuda|nvidia|tamis", depends)
    run("dpkg-deb", "--extract", package, tmp_path / "root")
    assert_runs_a_model(tmp_path / "root/usr", alphabet)

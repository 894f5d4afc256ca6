"""cmake/Layers.cmake on a scratch project, in which top uses headers, and headers uses low."""

import shutil
import subprocess
from pathlib import Path

import pytest

LAYERS = Path(__file__).resolve().parents[3] / "cmake" / "Layers.cmake"
FILES = {
    "CMakeLists.txt": f"""
        cmake_minimum_required(VERSION 3.22)
        project(scratch CXX)
        include("{LAYERS}")
        include_directories(.)
        add_subdirectory(low)
        add_subdirectory(low/headers)
        add_subdirectory(plain)
        add_subdirectory(top)
    """,
    "low/CMakeLists.txt": "simclr_add_layer(low EXCLUDE excluded.cpp)",
    "low/low.h": "",
    "low/low.cpp": '#include "low/low.h"\n#include "low.h"\n// #include "top/top.h"',
    "low/excluded.cpp": "#error Another target compiles this.",
    "low/kernel.cu": "",
    "low/headers/CMakeLists.txt": "simclr_add_layer(headers USES low)",
    "low/headers/only.h": '#include "low/low.h"',
    "plain/CMakeLists.txt": "add_library(plain INTERFACE)",
    "plain/below/any.h": "",
    "top/CMakeLists.txt": "simclr_add_layer(top USES headers plain SUBFOLDERS part)",
    "top/top.h": '#include "top/part/part.h"\n#include "plain/below/any.h"',
    "top/part/part.h": '#include "low/low.h"',
    "top/part/part.cpp": '#include "top/top.h"',
}


def cmake(*arguments: str | Path) -> tuple[int, str]:
    result = subprocess.run(["cmake", *arguments], capture_output=True, text=True, check=False)
    return result.returncode, result.stdout + result.stderr


def build(project: Path, target: str = "all") -> tuple[int, str]:
    return cmake("--build", project / "build", "--target", target)


@pytest.fixture(scope="module", params=[("Ninja", "ninja"), ("Unix Makefiles", "make")])
def project(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    generator, program = request.param
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    root = tmp_path_factory.mktemp("layers")
    for name, text in FILES.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text + "\n")
    for status, output in (cmake("-S", root, "-B", root / "build", "-G", generator), build(root)):
        assert status == 0, output
    return root


def test_the_check_runs_only_after_a_change_and_rebuilds_nothing(project: Path) -> None:
    assert "Checking" not in build(project)[1]
    (project / "low/kernel.cu").touch()
    status, output = build(project)
    assert status == 0 and "Checking the includes of low" in output
    assert "Building" not in output and "Linking" not in output


def test_a_layer_is_compiled_without_waiting_for_lower_ones(project: Path) -> None:
    (project / "low/low.h").touch()
    status, output = build(project, "top")
    assert status == 0 and "part.cpp.o" in output and "low.cpp.o" not in output


@pytest.mark.parametrize(
    ("name", "header", "allowed"),
    [
        ("low/low.cpp", "top/top.h", "low"),
        ("low/low.h", "low/headers/only.h", "low"),
        ("low/excluded.cpp", "top/top.h", "low"),
        ("low/kernel.cu", "../top/top.h", "low"),
        ("low/headers/only.h", "top/part/part.h", "low/headers, low"),
        ("top/part/new.h", "other/other.h", "top, top/part, low/headers, low, plain, plain/.*"),
    ],
)
def test_an_include_in_the_wrong_direction_fails(
    project: Path, name: str, header: str, allowed: str
) -> None:
    (project / name).write_text(f'#include "{header}"\n')
    attempts = [build(project), build(project)]
    (project / name).write_text(FILES.get(name, "") + "\n")
    for status, output in attempts:
        assert status != 0
        assert f'{name} includes "{header}"' in output and f" {allowed}\n" in output
    assert build(project)[0] == 0

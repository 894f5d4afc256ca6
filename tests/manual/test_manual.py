"""The manual is true: its commands run, its options exist, and its links lead somewhere."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from driver import BUILD, MPI_ENVIRONMENT, SOURCE, Trainer
from manual_pages import PAGES, blocks, commands, furnish, run, run_python
from python_package import use_package

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)

# Commands that are not run here, and why. Where one starts with a file of ours, that must exist
# and know the options.
NOT_RUN = {
    r"sbatch ": "tests/slurm/test_manual_jobs.py submits them",
    r"cmake |scripts/options_page": "they act on the build, as in tests/install",
    r"scripts/(setup|demo|test|lint)|\.ci/run|ctest ": "they install packages, or run this test",
    r"(\S+=\S+ )?tests/run_pytest": "a test at a larger size",
    r"(build/)?benchmarks/": "they take minutes",
    r"conda |sudo |apptainer |srun .*apptainer ": "they need a network, or change the machine",
    r"pip |python3 -m venv ": "tests/python/slow/test_wheel.py builds and installs the package",
    r"trainer tune |.* --tuning ": "they need a GPU, as in tests/cuda_on_cpu/test_tuning.py",
    r"tensorboard ": "a server; tests/pytorch/test_tensorboard.py uses its reader",
}


def check_without_running(command):
    program, *words = re.sub(r"'.*?'", "", command).split()
    if not re.match(r"(scripts|benchmarks|\.ci)/", program):
        return
    assert os.access(SOURCE / program, os.X_OK), command
    if program.endswith(".py"):
        source = (SOURCE / program).read_text()
        for word in " ".join(words).partition(" -- ")[0].split():
            assert not word.startswith("--") or f'"{word}"' in source, command


def test_the_manuals_virtual_environment_can_be_made_and_is_no_source():
    (folder,) = {name for page in PAGES for name in re.findall(r"-m venv (\S+)", page.read_text())}
    assert f"/{folder}/" in (SOURCE / ".gitignore").read_text().split()
    for_building = (SOURCE / "scripts/packages.txt").read_text().split("\n[")[1]
    assert "python3-venv" in for_building.split()


# test_walkthroughs.py runs that page, on data of its own.
@pytest.mark.parametrize(
    "page", [page for page in PAGES if page.stem != "scientific-images"], ids=lambda page: page.stem
)
def test_the_commands_run(trainer, page, monkeypatch):
    loads_torchvision = "import safetensors.torch" in page.read_text()
    width = 64 if loads_torchvision else 8
    environment = {name: value for name, value in os.environ.items() if "SLURM" not in name}
    environment |= MPI_ENVIRONMENT | {"PATH": furnish(Path.cwd(), width)}
    if "resnet50.safetensors" in page.read_text():
        trainer("--arch", "resnet50", "--width", 8, "--max-steps", 0, "--out", "other")
        trainer("export", "--from", "other", "--out", "resnet50.safetensors")
    if "dinov2-small" in page.read_text():
        vit = ["--arch", "vit_tiny", "--width", width, "--heads", 1, "--depth", 1]
        trainer(*vit, "--patch-size", 8, "--max-steps", 0, "--out", "other")
        trainer("export", "--from", "other", "--out", "dinov2-small/model.safetensors")

    use_package(monkeypatch, Path("build/trainer").absolute())
    names = {}
    for language, text in blocks(page):
        assert language in ("sh", "python", "toml", "text")
        if language == "toml":
            Path("page.toml").write_text(text)
            trainer("--config", "page.toml", "--dry-run")
        elif language == "python":
            run_python(text, names)
        elif language == "sh":
            for command in commands(text):
                if any(re.match(start, command) for start in NOT_RUN):
                    check_without_running(command)
                else:
                    run(command, environment)


def test_the_option_reference_is_what_help_says():
    script = SOURCE / "scripts/options_page.py"
    page = subprocess.check_output([sys.executable, script, BUILD / "trainer"], text=True)
    assert (SOURCE / "docs/options.md").read_text() == page
    names = re.findall(r"`trainer (\w+)`", page)
    assert {"train", "eval", "doctor"} <= set(names)
    for command in names:
        for option in re.findall(r"^ +(--[\w-]+)", Trainer()(command, "--help").stdout, re.M):
            assert re.search(rf"^\| `{option}[ `]", page, re.M), option


# Of Slurm, MPI, CMake, Apptainer, and our scripts.
OTHER_PROGRAMS = """--batch --bind-to --build-arg --cpus-per-task --dependency --exclude --folder
--gpus-per-node --gpus-per-task --million --mpi --network --nodes --nproc-per-node --preset
--cpus-per-gpu --gpu-bind --compute-ms --jobs --parts --steps --programs --signal --help --version
--gpus --ntasks --ntasks-per-node --ntasks-per-gpu --count-ranks --cifar10 --checks-first
--dereference --sparse --local-dir --verbose"""


@each_page
def test_options_in_the_text_exist(page):
    known = re.findall(r"^\| `(--[\w-]+)", (SOURCE / "docs/options.md").read_text(), re.M)
    prose = re.sub(r"^```.*?^```$", "", page.read_text(), flags=re.M | re.S)
    spans = [span for span in re.findall(r"`([^`]+)`", prose) if "benchmarks/" not in span]
    named = re.findall(r"(?<![\w-])--[a-z][\w-]*", " ".join(spans))
    assert not set(named) - {*known, *OTHER_PROGRAMS.split()}


LAUNCHES = [*PAGES, *sorted(SOURCE.glob("configs/*.toml")), *sorted(SOURCE.glob("slurm/*.sbatch"))]


def starving_launches(text):
    """The launch lines that leave a rank, or a GPU, fewer cores than it needs."""
    text = re.sub(r"\\\n[# ]*", "", text)
    launches = re.findall(r"\b(?:mpirun|sbatch|srun) [^`\n]*?(?:trainer|\.sbatch)\b", text)
    launches = [line for line in launches if re.match(r"\w+ (-|\S+$)", line)]

    def has_cores(line):
        if line.startswith("mpirun"):
            return "--bind-to none" in line
        gpus = re.search(r"--gpus-per-node[= ](\d+)", line)
        per_gpu = re.search(r"--cpus-per-gpu[= ](\d+)", line)
        per_task = re.search(r"--cpus-per-task[= ](\d+)", line)
        if per_task and (not gpus or f"--ntasks-per-node={gpus[1]} " in line):
            return int(per_task[1]) >= 8
        return per_gpu and int(per_gpu[1]) >= 8

    return [line for line in launches if not has_cores(line)]


def test_every_launch_line_gives_its_ranks_enough_cores():
    starving = ["mpirun -np 2 build/trainer", "sbatch --gpus-per-node=4 --cpus-per-task=8 a.sbatch"]
    assert starving_launches("\n".join(starving)) == starving
    texts = {str(path): path.read_text() for path in LAUNCHES}
    texts |= {
        name: Trainer()(name, "--help").stdout for name in ("train", "doctor", "embed", "eval")
    }
    assert not {name: lines for name, text in texts.items() if (lines := starving_launches(text))}


def anchors(page):
    titles = re.findall(r"^#+ (.*)", page.read_text(), re.M)
    return [re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-") for title in titles]


@each_page
def test_links_and_paths_lead_somewhere(page):
    text = page.read_text()
    for path, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", text):
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), (path, anchor)
    ours = "app|benchmarks|cmake|configs|examples|io|kernels|python|scripts|slurm|tests"
    for path in re.findall(rf"`((?:{ours})/[\w./-]*)[` ]", text):
        assert (SOURCE / path).exists(), path
    assert page == PAGES[0] or f"(docs/{page.name})" in PAGES[0].read_text()

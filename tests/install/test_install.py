"""What `cmake --install` and CPack make of this build, and what CMake says without a library."""

import os
import re
import shutil
import subprocess
import tarfile
from pathlib import Path

import pytest
from driver import BUILD, SOURCE, Trainer, losses, unavailable


def output_of(*words, status=0, **options):
    done = subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout + done.stderr


def cached(name):
    return re.search(rf"^{name}:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text(), re.M)[1]


def files_under(folder):
    return {str(path.relative_to(folder)) for path in Path(folder).rglob("*") if path.is_file()}


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place, and moved to another."""
    folder = tmp_path_factory.mktemp("install")
    output_of(cached("CMAKE_COMMAND"), "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "my prefix")


@pytest.mark.usefixtures("trainer")
def test_a_moved_installation_trains_with_its_own_recipe(prefix, images):
    program = prefix / "bin/trainer"
    needs = output_of("readelf", "--dynamic", program)
    assert str(BUILD) not in needs and "libnccl" not in needs and "libmpi" in needs
    recipe = prefix / "share/simclr-trainer/configs/cifar10-short.toml"
    small = ["--data", images, "--batch-size", 8, "--max-steps", 2, "--out", "run"]
    assert "Job: 2 ranks" in Trainer(program)("--config", recipe, *small, ranks=2).stdout
    assert len(losses("run")) == 2


def test_the_installed_scripts_find_the_program(prefix, tmp_path):
    def found_by(folder, path):
        script = 'source "$1" && echo "$TRAINER"'
        # With a launch method given, the script calls none of Slurm's programs.
        job = {"PATH": path, "SLURM_JOB_ID": "1", "launch_method": "pmix"}
        job["SLURM_JOB_NUM_NODES"] = "1"
        return output_of("bash", "-c", script, "-", folder / "slurm/launch.sh", env=job).strip()

    shared = prefix / "share/simclr-trainer"
    assert found_by(shared, os.defpath) == f"{prefix}/bin/trainer"
    copy = shutil.copytree(shared, tmp_path / "copy")
    assert found_by(copy, f"{prefix}/bin:{os.defpath}") == f"{prefix}/bin/trainer"
    assert "usage" in output_of(shared / "scripts/fetch-data", status=2)
    assert "--ranks" in output_of(shared / "benchmarks/scaling.py", "--help")


def test_the_version_names_the_commit_and_the_libraries(prefix):
    text = output_of(prefix / "bin/trainer", "--version")
    for library in ("MPI\\D*", "HDF5 ", "Highway ", "libjpeg ", "libpng ", "zlib "):
        assert re.search(rf"^Libraries: .*{library}\d", text, re.M), text
    assert "Back ends: CPU" in text
    if (SOURCE / ".git").exists():
        commit = re.search(r"^Commit: ([0-9a-f]{40})", text, re.M)[1]
        assert output_of("git", "-C", SOURCE, "cat-file", "-t", commit) == "commit\n"


def test_a_cuda_build_finds_nccl_and_runs_without_it(trainer, prefix):
    program = Trainer(prefix / "bin/trainer")
    if "CUDA" not in program("--version").stdout:
        pytest.skip("this build has no CUDA")
    assert re.search(r"NCCL 2\.\d+\.\d+", program("--version").stdout)
    Path("libnccl.so.2").write_bytes(bytes(4096))
    output = program("doctor", env={"LD_LIBRARY_PATH": str(Path.cwd())}).stdout
    assert "no NCCL" in output and "All-reduce: correct" in output


def packed(generator, folder):
    config = BUILD / "CPackConfig.cmake"
    output_of(cached("CMAKE_CPACK_COMMAND"), "-G", generator, "--config", config, "-B", folder)
    (package,) = folder.glob("simclr-trainer*")
    return package


def test_the_tarball_is_the_installation(prefix, tmp_path):
    with tarfile.open(packed("TGZ", tmp_path)) as archive:
        names = {entry.name.partition("/")[2] for entry in archive if not entry.isdir()}
    assert names == files_under(prefix) and "share/simclr-trainer/slurm/train.sbatch" in names


def test_the_deb_depends_on_every_library_and_a_launcher(prefix, tmp_path):
    if 'set(CPACK_GENERATOR "TGZ;DEB")' not in (BUILD / "CPackConfig.cmake").read_text():
        unavailable("a .deb takes dpkg-dev, and a build on the system's libraries")
    package = packed("DEB", tmp_path)
    depends = re.split(r"[\s,]+", output_of("dpkg-deb", "--field", package, "Depends"))
    assert {"openmpi-bin", "mpich"} & set(depends)
    needed = re.findall(r"NEEDED.*\[(.*)\]", output_of("readelf", "-d", prefix / "bin/trainer"))
    owners = output_of("dpkg", "--search", *(f"*/{name}" for name in needed)).splitlines()
    for name in needed:
        packages = {line.split(":")[0] for line in owners if line.endswith(f"/{name}")}
        assert packages & set(depends), name
    output_of("dpkg-deb", "--extract", package, tmp_path / "root")
    assert files_under(tmp_path / "root/usr") == files_under(prefix)


def test_missing_libraries_are_named_together_with_their_packages(tmp_path):
    hidden = ["-DCMAKE_DISABLE_FIND_PACKAGE_HDF5=ON", "-Dlzf_LIBRARY=OFF", "-Dcsv_LIBRARY=OFF"]
    configure = [cached("CMAKE_COMMAND"), "-S", SOURCE, "-B", tmp_path, "-DSIMCLR_DOWNLOAD=OFF"]
    text = output_of(*configure, "-G", cached("CMAKE_GENERATOR"), *hidden, status=1)
    assert "Missing or too old: HDF5 1.10.7, lzf, csv" in text
    assert "apt-get install libhdf5-dev liblzf-dev libcsv-dev" in text
    assert "conda-forge hdf5 liblzf\n" in text and "-DSIMCLR_DOWNLOAD=ON" in text

"""The images' locks, and the Dockerfile that BentoML generates."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from support.cli import BIN, ROOT

pytestmark = pytest.mark.slow

LOCKS = ["requirements/serving.txt", "requirements/serving-gpu.txt", "requirements/training.txt"]


def read_lines(path):
    lines = (ROOT / path).read_text().splitlines()
    return [line for line in lines if line and not line.startswith("#")]


def parse_requirements(lines):
    """Map each package's normalized name to its version specifier."""
    requirements = map(Requirement, lines)
    return {canonicalize_name(item.name): item.specifier for item in requirements}


@pytest.fixture(scope="module", params=["serving.txt", "serving-gpu.txt"])
def lock_name(request):
    return request.param


@pytest.fixture(scope="module")
def bento_directory(tmp_path_factory, lock_name):
    home = tmp_path_factory.mktemp("bentoml")
    environment = os.environ | {"BENTOML_HOME": str(home), "PATH": f"{BIN}:{os.defpath}"}
    command = [BIN / "bentoml", "build", "--version", "test", "--arg", f"lock={lock_name}", ROOT]
    subprocess.run(command, env=environment, check=True)
    return Path(home, "bentos/barocard/test")


@pytest.mark.parametrize("lock", LOCKS)
def test_lock_has_only_exact_versions(lock):
    assert not [line for line in read_lines(lock) if not re.fullmatch(r"[\w.-]+==[\w.]+", line)]


@pytest.mark.parametrize("lock", LOCKS)
def test_lock_matches_tested_versions(lock):
    locked = parse_requirements(read_lines(lock))
    tested = parse_requirements(read_lines("constraints.txt"))

    outdated = [name for name in locked.keys() & tested.keys() if locked[name] != tested[name]]
    assert not outdated, "run make lock"


def test_serving_lock_has_every_direct_dependency():
    declared = parse_requirements(read_lines("requirements/serving.in"))
    locked = parse_requirements(read_lines("requirements/serving.txt"))

    assert not declared.keys() - locked.keys(), "run make lock"


def test_gpu_lock_replaces_only_onnxruntime():
    cpu_lines = set(read_lines("requirements/serving.txt"))
    gpu_lines = set(read_lines("requirements/serving-gpu.txt"))

    (replaced,) = cpu_lines - gpu_lines
    assert replaced.replace("onnxruntime==", "onnxruntime-gpu==") in gpu_lines


def test_bento_installs_exactly_the_lock(bento_directory, lock_name):
    packed = read_lines(bento_directory / "env/python/requirements.txt")

    assert set(packed) == set(read_lines(f"requirements/{lock_name}"))


def test_dockerfile_installs_no_system_package(bento_directory):
    dockerfile = (bento_directory / "env/docker/Dockerfile").read_text()
    python_version = (ROOT / ".python-version").read_text().strip()

    assert f"FROM python:{python_version}-slim" in dockerfile
    assert not re.search(r"apt-get|build-essential|\bgit\b", dockerfile)

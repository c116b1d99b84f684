import os
from pathlib import Path

import pytest
from hypothesis import settings

from barocard import Registry
from barocard_scoring.models.bundled import load_mpap_card
from barocard_training.example.writer import write_example
from support.cli import ROOT, skip_or_fail
from support.storage import Minio
from support.stored import copy_stored_registry

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


def pytest_collection_modifyitems(items):
    """A test that needs the real data or MinIO is not in the fast tier."""
    for item in items:
        parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
        uses_s3 = any(isinstance(value, str) and value == "s3" for value in parameters)
        if uses_s3 or {"data", "minio"} & set(item.fixturenames):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    """No test touches the user's own registry, keys, buckets or Bentos."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("AWS_", "BAROCARD_")) and name != "BAROCARD_TEST_DATA":
                patch.delenv(name)
        patch.setenv("XDG_DATA_HOME", str(tmp_path_factory.mktemp("data")))
        patch.setenv("BENTOML_HOME", str(tmp_path_factory.mktemp("bentoml")))
        patch.setenv("BENTOML_DO_NOT_TRACK", "true")
        patch.setenv("no_proxy", ",".join(["127.0.0.1", os.environ.get("no_proxy", "")]))
        yield


@pytest.fixture(scope="session")
def data():
    """The directory of real tables and images, which is not part of the repository."""
    directory = Path(os.environ.get("BAROCARD_TEST_DATA", ROOT.parent / "shared/data"))
    return directory if directory.is_dir() else skip_or_fail(f"the real data in {directory}")


@pytest.fixture(scope="session")
def tables(data):
    return data / "tables"


@pytest.fixture(scope="session")
def cases_directory(data):
    return data / "cases"


@pytest.fixture(scope="session")
def mpap():
    return load_mpap_card()


@pytest.fixture(scope="session")
def example(tmp_path_factory):
    """A small synthetic cohort, with its cines."""
    directory = tmp_path_factory.mktemp("example")
    write_example(directory, 60, 1)
    return directory


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    """A copy of the stored registry, with a model of each kind in production."""
    return copy_stored_registry(tmp_path_factory.mktemp("stored"))


@pytest.fixture
def registry(tmp_path):
    """An empty registry in a directory."""
    return Registry(tmp_path / "registry")


@pytest.fixture
def minio(tmp_path, monkeypatch):
    with Minio(tmp_path / "minio", monkeypatch) as server:
        yield server


@pytest.fixture(params=["directory", "s3"])
def location(request, tmp_path):
    """An empty registry of each kind."""
    return (
        request.getfixturevalue("minio").url
        if request.param == "s3"
        else str(tmp_path / "registry")
    )

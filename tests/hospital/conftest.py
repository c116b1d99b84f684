"""One Orthanc and one server, which all the tests in this directory share."""

from pathlib import Path

import pytest

from support.hospital import PACS_KEY, PACS_TOKEN, PHANTOM_UID, PLAIN_KEY, make_study
from support.images import to_dicom_bytes, to_zip_bytes
from support.pacs import run_pacs
from support.server import run_server
from support.stored import copy_stored_registry
from support.study_requests import predict_upload


@pytest.fixture(scope="package")
def directory(tmp_path_factory) -> Path:
    return tmp_path_factory.mktemp("hospital")


@pytest.fixture(scope="package")
def phantom_files():
    return list(map(to_dicom_bytes, make_study(PHANTOM_UID)))


@pytest.fixture(scope="package")
def shared_pacs(directory, phantom_files):
    with run_pacs(directory) as proxy:
        proxy.orthanc.post("/instances", content=to_zip_bytes(phantom_files)).raise_for_status()
        yield proxy


@pytest.fixture
def pacs(shared_pacs):
    shared_pacs.reset()
    yield shared_pacs
    shared_pacs.reset()


@pytest.fixture(scope="package")
def registry(directory):
    return copy_stored_registry(directory)


@pytest.fixture(scope="package")
def client(directory, registry, shared_pacs):
    (directory / "token").write_text(f"{PACS_TOKEN}\n")
    with run_server(
        directory,
        registry,
        headers={"x-api-key": PACS_KEY},
        BAROCARD_API_KEYS=f"ris:{PACS_KEY} predict pacs metrics\nward:{PLAIN_KEY}",
        BAROCARD_DICOMWEB_URL=shared_pacs.url,
        BAROCARD_DICOMWEB_TOKEN_FILE=str(directory / "token"),
        BAROCARD_DECODERS="1",
    ) as client:
        yield client


@pytest.fixture(scope="package")
def expected(client, phantom_files):
    """The prediction for an upload of the phantom study."""
    return predict_upload(client, phantom_files)

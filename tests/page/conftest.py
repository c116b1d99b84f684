import os
import shutil
from itertools import count

import pytest
from playwright.sync_api import sync_playwright

from support.browser import Calculator
from support.cli import find_executable
from support.proxy import Proxy
from support.server import API_KEY, run_server, serve_in_thread, wait_until
from support.stored import RECORDS, copy_stored_registry


class Deployer:
    """Changes the registry, and waits until the server has followed."""

    def __init__(self, registry, client):
        self.registry = registry
        self.client = client
        self.name_suffixes = count()

    def deploy(self, *models):
        """Publish `models` as the versions of a new name, and promote the first."""
        name = f"test{next(self.name_suffixes)}"
        for model in models:
            self.registry.publish(model, name)
        self.promote(name, 1)
        return name

    def promote(self, name, version):
        self.registry.promote(f"{name}@{version}", force=True, reason="test")
        self.wait_for_version(name, version)

    def rollback(self, name):
        self.wait_for_version(name, self.registry.rollback(name).number)

    def wait_for_version(self, name, version):
        wait_until(lambda: self.client.get(f"/v1/models/{name}").json().get("version") == version)


@pytest.fixture(scope="package")
def registry(tmp_path_factory):
    return copy_stored_registry(tmp_path_factory.mktemp("page"))


@pytest.fixture(scope="package")
def client(tmp_path_factory, registry):
    keys = f"tests:{API_KEY} predict metrics"
    options = {"headers": {"x-api-key": API_KEY}, "BAROCARD_API_KEYS": keys}
    with run_server(tmp_path_factory.mktemp("service"), registry, **options) as client:
        yield client


@pytest.fixture(scope="package")
def deployer(registry, client):
    return Deployer(registry, client)


@pytest.fixture(scope="package")
def browser():
    executable = find_executable("chromium")
    offline = "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"
    with sync_playwright() as driver:
        yield driver.chromium.launch(
            executable_path=executable, args=[offline], chromium_sandbox=os.getuid() != 0
        )


@pytest.fixture
def proxy(client):
    with serve_in_thread(Proxy(client)) as proxy:
        yield proxy


@pytest.fixture
def page(browser, proxy):
    """Whatever a test does, the page must contact no other host, throw no error, store nothing."""
    with browser.new_context() as context:
        page = context.new_page()
        urls = []
        errors = []
        page.on("request", lambda request: urls.append(request.url))
        page.on("pageerror", lambda error: errors.append(error))
        page.on("dialog", lambda dialog: errors.append(dialog))

        yield page

        assert [url for url in urls if not url.startswith((proxy.url, "data:"))] == []
        assert errors == []
        assert context.storage_state() == {"cookies": [], "origins": []}


@pytest.fixture
def calculator(page, proxy):
    return Calculator(page, proxy.url)


@pytest.fixture
def stored_record():
    """The first patient of the stored models' table, with None for an unknown value."""
    return dict(RECORDS[0])


@pytest.fixture(scope="package")
def cines(tmp_path_factory, example):
    """Two synthetic patients' cines, under file names that identify them."""
    directory = tmp_path_factory.mktemp("cines")
    sources = sorted(example.rglob("*.nii.gz"))[:2]
    targets = [directory / "patient-one.nii.gz", directory / "patient-two.nii.gz"]
    return [shutil.copy(source, target) for source, target in zip(sources, targets, strict=True)]


@pytest.fixture
def scored_cine(calculator, cines):
    """The image model with a result for the first cine, three known values and the rest unknown."""
    calculator.open("plr")
    calculator.choose_image(cines[0])
    calculator.fill([74, "Female", 7])
    calculator.click("Mark the rest unknown")
    calculator.calculate()
    return calculator

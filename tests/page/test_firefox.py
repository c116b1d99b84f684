"""The main paths in Firefox."""

from base64 import b64decode

import pypdfium2
import pytest

from support.cards import POSITIVE_RECORD
from support.firefox import ENTER, run_firefox
from support.server import API_KEY, wait_until

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def firefox(tmp_path_factory):
    with run_firefox(tmp_path_factory.mktemp("firefox")) as firefox:
        yield firefox


def open_model(firefox, client, name):
    firefox.open(f"{client.base_url}/ui?{name}#{name}")  # the query makes it a new document
    firefox.click("#key")
    firefox.type(API_KEY + ENTER)
    wait_until(lambda: firefox.evaluate("document.activeElement.id")["value"] == "field-0")


def test_typed_card_is_scored_and_printed(firefox, client):
    open_model(firefox, client, "mpap")
    firefox.type(ENTER.join(map(str, POSITIVE_RECORD.values())))

    wait_until(lambda: firefox.read_text("#summary .estimate") == "59.31 mmHg")
    content = b64decode(firefox.send("browsingContext.print", context=firefox.context)["data"])
    with pypdfium2.PdfDocument(content) as document:
        (text,) = (" ".join(sheet.get_textpage().get_text_bounded().split()) for sheet in document)
    assert "59.31 mmHg" in text
    assert "Research use only" in text


def test_cine_is_scored_and_isolated_from_next_patient(firefox, client, cines):
    open_model(firefox, client, "plr")
    firefox.type("74")
    firefox.click("#mark-unknown")
    firefox.choose_file("#files", cines[0])
    firefox.click("#calculate[aria-disabled=false]")

    assert firefox.read_text("#summary .estimate").endswith(" mmHg")
    firefox.find("#preview-systole")

    firefox.choose_file("#files", cines[1])
    firefox.click("#confirm-new")
    assert firefox.read_text("#status") == "15 fields left to fill in, or to mark unknown."
    assert firefox.read_text("#image-name") == "patient-two.nii.gz"

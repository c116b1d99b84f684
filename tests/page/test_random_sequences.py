"""Whatever the user and the registry do, a result on screen is the API's for what is on screen."""

import json
import random
import re
import time

import pytest
from playwright.sync_api import expect

from support.cards import make_card, make_numeric_feature, make_step_term

pytestmark = pytest.mark.slow

STEP_COUNT = 60

# Records the screen after every event or DOM change that leaves a result on it.
RECORDER_SCRIPT = """() => {
    window.screens = new Set();
    const getText = (selector) => document.querySelector(selector)?.textContent;
    const readField = (row) =>
        row.querySelector(":checked:is(input)") ? null : row.querySelector(".value > *").value;

    function recordScreen() {
        if (!getText("#summary .estimate")) return;
        const hasImage = !document.querySelector("#image").hidden;
        const sliders = [...document.querySelectorAll("#frames input")];
        screens.add(JSON.stringify({
            estimate: getText("#summary .estimate"),
            printed_estimate: getText("#printout .estimate"),
            version: getText("#version"),
            values: [...document.querySelectorAll(".field")].map(readField),
            image: hasImage && getText("#image-name"),
            frames: hasImage && Object.fromEntries(sliders.map((s) => [s.name, s.valueAsNumber])),
            preview: hasImage && document.querySelector("#preview-systole").src,
        }));
    }

    const options = { subtree: true, childList: true, attributes: true };
    new MutationObserver(recordScreen).observe(document.body, options);
    for (const type of ["input", "change", "drop"]) addEventListener(type, recordScreen);
}"""


def make_version(baseline):
    """Make a card that gives every pair of digits its own estimate."""
    features = [make_numeric_feature("a"), make_numeric_feature("b")]
    terms = [
        make_step_term(name, list(range(1, 10)), [digit * weight for digit in range(10)], average=0)
        for name, weight in (("a", 10), ("b", 1))
    ]
    return make_card(features, terms, baseline)


class RandomUser:
    """Acts on the page and the registry, without waiting for responses unless it chooses to."""

    def __init__(self, calculator, deployer, names, cines, seed):
        self.calculator = calculator
        self.page = calculator.page
        self.deployer = deployer
        self.names = names
        self.cines = cines
        self.rng = random.Random(seed)
        self.name = names[seed % 2]
        self.versions = dict.fromkeys(names, 1)

    def act(self):
        weights = {
            self.type_value: 6,
            self.complete_patient: 6,
            self.clear_patient: 1,
            self.drop_image: 2,
            self.choose_frame: 2,
            self.switch_model: 1,
            self.promote_version: 2,
        }
        (action,) = self.rng.choices(list(weights), weights.values())
        action()
        self.close_dialog()
        self.page.wait_for_timeout(self.rng.choice([0, 0, 150]))

    def type_value(self):
        choices = [None, "x", 20, 45, 70] if self.has_image_model else [None, "x", *range(10)]
        self.calculator.set_field(0, self.rng.choice(choices))

    def complete_patient(self):
        """Enter what is missing, and request the result. Half of the time, wait for it."""
        self.calculator.set_field(0, self.rng.randint(20, 90) if self.has_image_model else 5)
        self.calculator.click("Mark the rest unknown")
        if self.has_image_model:
            if not self.page.locator("#drop-zone.loaded").count():
                self.drop_image()
            self.page.locator("#calculate").dispatch_event("click")
            self.close_dialog(["Same patient"])
        if self.rng.random() < 0.5:
            expect(self.page.locator("#result")).to_have_attribute("data-busy", "false")

    def clear_patient(self):
        self.calculator.click("New patient")

    def drop_image(self):
        self.calculator.drop_image(self.rng.choice(self.cines))
        self.page.wait_for_function(
            """() => document.querySelector("dialog[open]")
                || document.querySelector("#status").textContent !== "Reading the image…" """
        )

    def choose_frame(self):
        if self.page.locator("#frames").is_visible():
            self.page.locator("#frame-systole").fill(str(self.rng.randint(3, 6)))

    def switch_model(self):
        (self.name,) = set(self.names) - {self.name}
        self.page.locator("#models").select_option(self.name)
        expect(self.calculator.version).to_contain_text(f"{self.name},")

    def promote_version(self):
        self.versions[self.name] = 3 - self.versions[self.name]
        self.deployer.promote(self.name, self.versions[self.name])
        if self.rng.random() < 0.5:
            self.calculator.refocus()

    def close_dialog(self, choices=("Same patient", "New patient", "Cancel")):
        # A new version may close the dialog at any moment, so find and click in one step.
        script = """(text) => [...document.querySelectorAll("dialog[open] button")]
            .find((button) => button.textContent === text)?.click()"""
        self.page.evaluate(script, self.rng.choice(choices))

    @property
    def has_image_model(self):
        return self.name == self.names[1]


def fetch_prediction(client, screen, cines):
    """Request the prediction for a recorded screen, by the version number that it showed."""
    name, version = re.fullmatch(r"(\w+), version (\d+)", screen["version"]).groups()
    url = f"/v1/models/{name}@{version}"
    features = client.get(url).json()["card"]["features"]
    record = {
        feature["name"]: None if text is None else float(text)
        for feature, text in zip(features, screen["values"], strict=True)
    }

    content = {"json": {"records": [record]}}
    if screen["image"]:
        (path,) = (path for path in cines if path.name == screen["image"])
        fields = {"record": json.dumps(record), "frames": json.dumps(screen["frames"])}
        content = {"data": fields, "files": {"image": path.read_bytes()}}
    response = client.post(f"{url}/predict?detail=true&monitor=false", **content)
    return response.raise_for_status().json()["predictions"][0]


@pytest.mark.parametrize("seed", [0, 1])
def test_random_actions_with_delays_show_only_matching_results(
    calculator, page, client, proxy, deployer, registry, cines, seed
):
    card_name = deployer.deploy(make_version(100), make_version(200))
    image_model = registry.load("plr")
    image_name = deployer.deploy(image_model, image_model.model_copy(update={"places": 3}))
    user = RandomUser(calculator, deployer, [card_name, image_name], cines, seed)
    delays = random.Random(seed)
    proxy.intercept = lambda exchange: time.sleep(delays.choice([0, 0, 0.05, 0.3]))
    calculator.open(user.name)
    page.evaluate(RECORDER_SCRIPT)

    # How many results appear depends on the machine's speed, so go on until there are enough.
    for step in range(10 * STEP_COUNT):
        if step >= STEP_COUNT and page.evaluate("screens.size") >= 3:
            break
        user.act()

    screens = [json.loads(screen) for screen in page.evaluate("[...screens]")]
    assert len(screens) >= 3
    for screen in screens:
        expected = fetch_prediction(client, screen, cines)
        assert float(screen["estimate"].split()[0].replace("−", "-")) == expected["estimate"]
        assert screen["printed_estimate"] == screen["estimate"]
        if screen["image"]:
            assert screen["preview"] == expected["preview"]["images"][2]

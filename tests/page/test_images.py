"""Loading an image, choosing its frames, and keeping two patients' data separate."""

import json
import re
import shutil

import pandas as pd
import pytest
from playwright.sync_api import expect

from support.browser import PHONE, assert_accessible, print_pages
from support.cli import ROOT
from support.networks import make_brightness_classifier
from support.server import wait_until

pytestmark = pytest.mark.slow


def test_real_cine_shows_frames_that_can_be_changed(
    calculator, page, registry, data, stored_record
):
    model = registry.load("plr")
    directory = data / "cine/dicom/SCD0000301"
    table = pd.DataFrame([stored_record]).assign(image=str(directory))
    calculator.open("plr")
    calculator.choose_image(directory)
    calculator.fill(stored_record[feature.name] for feature in model.features)
    calculator.calculate()

    expect(page.locator("#image-name")).to_have_text("SCD0000301")
    expect(calculator.previews).to_have_count(3)
    expect(calculator.estimate).to_have_text(
        f"{model.predict(table).estimate[0]:.{model.places}f} mmHg"
    )
    expect(calculator.details).to_contain_text("× (74 − 65 years)")

    automatic_preview = page.locator("#preview-systole").get_attribute("src")
    page.locator("#frame-systole").fill("15")
    expected = model.predict(table.assign(image_systole=15)).estimate[0]
    expect(calculator.estimate).to_have_text(f"{expected:.{model.places}f} mmHg")
    expect(page.locator("#preview-systole")).not_to_have_attribute("src", automatic_preview)
    assert_accessible(page)


def test_image_rejected_by_service_shows_cause(calculator, page, tmp_path):
    calculator.open("plr")
    calculator.choose_image(shutil.copy(ROOT / "README.md", tmp_path / "IM0001"))
    calculator.click("Mark the rest unknown")
    calculator.click("Calculate")

    expect(page.locator("#image-error")).to_contain_text("is not DICOM")
    expect(calculator.error).to_contain_text("is not DICOM")


def test_image_of_only_documents_is_not_loaded(calculator, page):
    calculator.open("plr")
    calculator.choose_image(ROOT / "README.md")

    expect(page.locator("#image-error")).to_contain_text("It has no image file.")


def test_dropped_directory_loads_all_nested_files(calculator, page, tmp_path):
    """Chromium lists a directory in batches of 100 entries."""
    series_directory = tmp_path / "study/series"
    series_directory.mkdir(parents=True)
    for index in range(120):
        (series_directory / f"IM{index}").touch()
    calculator.open("plr")

    session = page.context.new_cdp_session(page)
    drag_data = {"items": [], "files": [str(tmp_path / "study")], "dragOperationsMask": 1}
    for event_type in ("dragEnter", "dragOver", "drop"):
        event = {"type": event_type, "x": 200, "y": 200, "data": drag_data}
        session.send("Input.dispatchDragEvent", event)

    expect(page.locator("#image-name")).to_have_text("study")
    expect(page.locator("#image-details")).to_have_text("120 files")


def test_second_image_on_filled_form_asks_and_clears_for_new_patient(scored_cine, page, cines):
    scored_cine.drop_image(cines[1])

    expect(scored_cine.dialog).to_contain_text("patient-two.nii.gz")
    expect(scored_cine.estimate).to_have_count(0)
    assert_accessible(page)

    scored_cine.confirm("New patient")
    expect(page.locator("#image-name")).to_have_text("patient-two.nii.gz")
    expect(scored_cine.status).to_contain_text("15 fields left")
    expect(scored_cine.previews).to_have_count(0)


@pytest.mark.parametrize(("choice", "name"), [("Same patient", "two"), ("Cancel", "one")])
def test_second_image_without_new_patient_keeps_values(scored_cine, page, cines, choice, name):
    scored_cine.choose_image(cines[1])
    scored_cine.confirm(choice)

    expect(page.locator("#image-name")).to_have_text(f"patient-{name}.nii.gz")
    expect(scored_cine.get_field(0)).to_have_value("74")
    expect(scored_cine.status).to_have_text("Ready to calculate.")


def test_retyped_record_for_new_patient_keeps_only_retyped_values(scored_cine, page, proxy):
    scored_cine.set_field(2, 8)  # a correction for the first patient
    scored_cine.calculate()
    scored_cine.fill([50, "Male"])
    scored_cine.click("Calculate")
    scored_cine.confirm("New patient")

    expect(scored_cine.status).to_have_text("Choose an image.")
    expect(scored_cine.get_field(0)).to_have_value("50")
    expect(scored_cine.get_field(2)).to_have_value("")
    assert len(proxy.predictions) == 2


def test_retyped_record_asks_before_frame_choice_uploads(scored_cine, page, proxy):
    scored_cine.fill([50, "Male"])
    page.locator("#frame-systole").fill("2")

    expect(scored_cine.dialog).to_contain_text("patient-one.nii.gz")
    assert len(proxy.predictions) == 1
    scored_cine.confirm("Same patient")
    expect(scored_cine.estimate).to_be_visible()


def test_new_patient_clears_values_image_and_result(scored_cine, page):
    page.set_viewport_size(PHONE)
    scored_cine.click("New patient")

    assert scored_cine.estimate.count() == 0
    assert page.locator("img[src], :checked:is(input)").count() == 0
    expect(scored_cine.get_field(0)).to_have_value("")
    expect(page.locator("body")).not_to_contain_text("patient-one")


def test_frame_choice_with_invalid_field_removes_previews(scored_cine, page, proxy):
    scored_cine.set_field(0, "old")
    expect(scored_cine.previews).to_have_count(3)

    page.locator("#frame-systole").fill("2")

    expect(page.locator("#index-systole")).to_have_text("2")
    assert scored_cine.previews.count() == 0
    assert len(proxy.predictions) == 1


def test_unknown_values_share_one_warning(scored_cine):
    expect(scored_cine.details.locator(".warnings li")).to_have_text(
        re.compile("^Unknown, and left out: ventricular mass index, right ventricular")
    )


def test_dragged_preview_or_dropped_text_keeps_image_and_frames(scored_cine, page):
    page.locator("#frame-systole").fill("2")
    estimate = scored_cine.estimate.inner_text()

    scored_cine.previews.first.drag_to(page.locator("#drop-zone"))
    page.evaluate(
        """() => {
            const dataTransfer = new DataTransfer();
            dataTransfer.setData("text/plain", "text");
            dispatchEvent(new DragEvent("drop", { dataTransfer }));
        }"""
    )

    assert scored_cine.estimate.inner_text() == estimate
    expect(page.locator("#index-systole")).to_have_text("2")
    expect(scored_cine.previews).to_have_count(3)


def test_filling_form_uploads_once_after_file_moved(calculator, page, proxy, cines, tmp_path):
    directory = tmp_path / "Surname"
    directory.mkdir()
    shutil.copy(cines[0], directory)
    for name in ("report.pdf", "DICOMDIR", ".DS_Store", "log.txt.gz"):
        (directory / name).write_text("Surname")
    calculator.open("plr")
    calculator.choose_image(directory)
    expect(page.locator("#image-details")).to_have_text("1 file · 4 non-image files left out")

    directory.rename(tmp_path / "moved")
    calculator.click("Mark the rest unknown")
    calculator.set_field(0, 74)
    calculator.calculate()

    (upload,) = proxy.predictions
    assert upload.parts["image"] == [cines[0].read_bytes()]
    assert b"Surname" not in upload.request_body
    assert b"patient-one" not in upload.request_body


def test_upload_on_slow_link_shows_progress(calculator, page, cines):
    calculator.open("plr")
    calculator.choose_image(cines[0])
    calculator.click("Mark the rest unknown")
    conditions = {"offline": False, "latency": 0, "downloadThroughput": -1}
    bytes_per_second = cines[0].stat().st_size / 10
    session = page.context.new_cdp_session(page)
    session.send("Network.enable")
    session.send(
        "Network.emulateNetworkConditions", conditions | {"uploadThroughput": bytes_per_second}
    )
    calculator.click("Calculate")

    expect(calculator.status).to_have_text(re.compile(r"Uploading: [1-9]\d?%"))
    expect(page.get_by_role("progressbar")).to_be_visible()


def test_progress_is_indeterminate_after_upload(calculator, page, proxy, cines):
    calculator.open("plr")
    calculator.choose_image(cines[0])
    calculator.click("Mark the rest unknown")

    with proxy.block_predictions():
        calculator.click("Calculate")
        expect(calculator.status).to_have_text("Calculating…")
        expect(page.locator("progress:indeterminate")).to_be_visible()


def test_upload_without_response_times_out_and_can_be_retried(calculator, page, proxy, cines):
    page.clock.install()
    calculator.open("plr")
    calculator.choose_image(cines[0])
    calculator.click("Mark the rest unknown")

    with proxy.block_predictions():
        calculator.click("Calculate")
        wait_until(lambda: proxy.predictions)
        expect(calculator.status).to_have_text("Calculating…")
        page.clock.fast_forward(60_000)
        expect(calculator.error).to_have_text("The service did not respond within 60 seconds.")

    calculator.click("Try again")
    expect(calculator.estimate).to_be_visible()


def test_second_upload_sends_only_used_series(calculator, page, proxy, cines, tmp_path):
    (tmp_path / "A").write_bytes(b"another series")
    shutil.copy(cines[0], tmp_path / "B")
    proxy.intercept_predictions(
        lambda exchange: exchange.update_prediction(
            series={"number": 7, "files": [len(exchange.parts["image"]) - 1]},
            preview=json.loads(exchange.body)["predictions"][0]["preview"]
            | {"series_numbers": [7]},
        )
    )
    calculator.open("plr")
    page.locator("#files").set_input_files([tmp_path / "A", tmp_path / "B"])
    calculator.click("Mark the rest unknown")
    calculator.calculate()
    expect(page.locator("#image-details")).to_have_text("2 files · series 7 used (1 file)")

    page.locator("#frame-systole").fill("2")
    expect(calculator.estimate).to_be_visible()

    assert proxy.predictions[-1].parts["image"] == [cines[0].read_bytes()]


def test_ambiguous_study_offers_its_series(calculator, page, proxy, cines):
    def require_series(exchange):
        errors = [{"index": 0, "field": "image", "cause": "image has two cines", "series": [4, 9]}]
        if not exchange.parts["series"]:
            exchange.set_problem(422, "rejected", errors=errors)

    proxy.intercept_predictions(require_series)
    calculator.open("plr")
    calculator.choose_image(cines[0])
    calculator.click("Mark the rest unknown")
    calculator.click("Calculate")
    calculator.click("Series 9")

    wait_until(lambda: len(proxy.predictions) == 2)
    assert proxy.predictions[-1].parts["series"] == [b"9"]


def test_unusual_image_badge_stands_beside_estimate(scored_cine, page, proxy):
    warning = "image is unlike the training images"
    proxy.intercept_predictions(
        lambda exchange: exchange.update_prediction(unusual_image=True, warnings=[warning])
    )
    page.set_viewport_size(PHONE)
    page.locator("#frame-systole").fill("2")

    expect(page.locator("#headline .unusual-image")).to_be_in_viewport(ratio=1)
    expect(scored_cine.details).to_contain_text("is unlike the training images")
    expect(page.locator("#printout .number-line")).to_contain_text("Unusual image")
    assert_accessible(page)


def test_error_of_unloaded_file_gives_way_to_later_results_and_errors(scored_cine, page, proxy):
    scored_cine.drop_image(ROOT / "README.md")
    expect(page.locator("#image-error")).to_contain_text("It has no image file.")

    scored_cine.calculate()
    expect(page.locator("#image-error")).to_have_text("")

    proxy.intercept_predictions(lambda exchange: exchange.set_problem(503, "the server is busy"))
    page.locator("#frame-systole").fill("2")
    expect(scored_cine.error).to_have_text("The server is busy")


def test_new_patient_keeps_values_and_image_entered_since_result(scored_cine, page, cines):
    scored_cine.fill([50, "Male"])
    scored_cine.drop_image(cines[1])
    expect(scored_cine.dialog).to_contain_text("the new image, and what you entered since: age")
    scored_cine.confirm("New patient")

    expect(page.locator("#image-name")).to_have_text("patient-two.nii.gz")
    expect(scored_cine.get_field(0)).to_have_value("50")
    expect(scored_cine.get_field(1)).to_have_value("Male")
    expect(scored_cine.get_field(2)).to_have_value("")


def test_corrections_before_first_result_ask_nothing(calculator, cines, tmp_path):
    calculator.open("plr")
    calculator.choose_image(shutil.copy(ROOT / "README.md", tmp_path / "IM0001"))
    calculator.fill([47, "Male"])
    calculator.click("Mark the rest unknown")
    calculator.click("Calculate")
    expect(calculator.error).to_contain_text("is not DICOM")

    calculator.choose_image(cines[0])
    calculator.fill([74, "Female"])
    calculator.calculate()


def test_study_shows_its_date_thumbnail_and_every_series_of_its_stack(calculator, page, data):
    directory = data / "study"
    calculator.open("plr")
    calculator.choose_image(directory)
    calculator.click("Mark the rest unknown")
    calculator.calculate()

    pattern = r"^Study of \d+ \w+ \d{4} · .* series (\d+, ){5}\d+ used \(150 files\)"
    expect(page.locator("#image-details")).to_have_text(re.compile(pattern))
    expect(page.locator("#thumbnail")).to_be_visible()


def test_swapped_frames_are_marked_on_screen_and_paper(scored_cine, page):
    sliders = [page.locator(f"#frame-{phase}") for phase in ("diastole", "systole")]
    diastole, systole = (slider.input_value() for slider in sliders)
    sliders[0].fill(systole)
    sliders[1].fill(diastole)

    expect(page.locator("#headline .manual-frames")).to_have_text("Frames look swapped")
    (text,) = print_pages(page)
    assert "End-diastole and end-systole look swapped" in text
    assert f"End-systole, frame {diastole} (by hand)" in text


def test_rejected_slice_offers_another(calculator, page, proxy, data):
    def reject_first_slice(exchange):
        errors = [{"index": 0, "field": "image", "cause": "image shows no beating left ventricle"}]
        if json.loads(exchange.parts["frames"][0]).get("slice") == 0:
            exchange.set_problem(422, "rejected", errors=errors)

    proxy.intercept_predictions(reject_first_slice)
    calculator.open("plr")
    calculator.choose_image(data / "cine/dicom/SCD0000301")
    calculator.click("Mark the rest unknown")
    calculator.calculate()
    scored_slice = page.locator("#frame-slice").input_value()
    page.locator("#frame-slice").fill("0")

    expect(calculator.error).to_contain_text("no beating left ventricle. Choose another slice.")
    expect(page.locator("#calculate")).to_be_hidden()
    calculator.click(f"Back to slice {scored_slice}")
    expect(calculator.estimate).to_be_visible()


def test_diagnosis_needs_no_record_and_shows_chance_and_map(
    calculator, page, deployer, proxy, cines
):
    model = make_brightness_classifier(deployer.registry.load("plr").preprocessing)
    expected = model.predict(pd.DataFrame({"image": cines[:1]})).probability[0]
    grid = [[0.0] * 7 + [row / 2 - 1] for row in range(8)]
    proxy.intercept_predictions(lambda exchange: exchange.update_prediction(contribution_map=grid))
    calculator.open(deployer.deploy(model))
    calculator.choose_image(cines[0])
    calculator.calculate()

    expect(calculator.estimate).to_have_text(f"{expected:.0%} chance")
    expect(page.locator(".field, .waterfall, #mark-unknown:visible")).to_have_count(0)
    read_pixel = "(canvas, [x, y]) => [...canvas.getContext('2d').getImageData(x, y, 1, 1).data]"
    canvas = calculator.details.locator("canvas")
    corners = [canvas.evaluate(read_pixel, point) for point in ([0, 0], [255, 0], [255, 255])]
    assert [(alpha > 0, red > blue) for red, _, blue, alpha in corners] == [
        (False, False),
        (True, False),
        (True, True),
    ]
    assert "Blurring one region changes it by up to 2.5 points" in print_pages(page)[0]
    assert_accessible(page)

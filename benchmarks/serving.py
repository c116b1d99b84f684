"""The service beside other model servers, beside its image traffic, and past its capacity.

It needs wrk. barocard runs with its keys, metrics and audit log on, and the peers without theirs.
"""

import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import httpx
import numpy as np

from barocard import Registry
from barocard_scoring.models.bundled import load_mpap_card
from common import get_data_directory, print_header, print_row, run_studies
from server_setup import (
    DIRECTORY,
    HEADERS,
    LOAD_SECONDS,
    PREDICT_PATHS,
    REGISTRY,
    build_upload,
    decode_estimates,
    encode_records,
    measure_cpu_seconds,
    measure_memory_mib,
    measure_milliseconds,
    measure_requests_per_cpu_second,
    publish_card,
    publish_image_model,
    run_server,
    run_wrk,
)

OVERLOAD_SECONDS = 120
ROUND_COUNT = 5
IDLE_MODEL_COUNT = 1000
IDLE_SECONDS = 60


def peers():
    print_header(
        "Card",
        "Server",
        "1 record: requests/s",
        "p99, ms",
        "1,000 records: requests/s",
        "p99, ms",
        "MiB",
    )
    runs = [("mpap", peer, 1) for peer in PREDICT_PATHS] + [("mpap", "barocard", 2)]
    runs += [("fifty", peer, 1) for peer in ("barocard", "mlserver", "kserve")]
    for card_name, peer, worker_count in runs:
        table, cells = publish_card(card_name), []
        with run_server(peer, card_name, worker_count) as client:
            for records in (table[:1], table):
                body = encode_records(peer, records)
                response = client.post(client.predict_url, content=body, headers=HEADERS)
                expected = REGISTRY.load(card_name).predict(records).estimate
                assert np.allclose(decode_estimates(response), expected)

                run_wrk(client.predict_url, body, seconds=1)
                result = run_wrk(client.predict_url, body)
                assert not result.error_fraction
                cells += [f"{result.requests_per_second:,.0f}", f"{result.p99_ms:.1f}"]
            label = f"{peer}, two workers" if worker_count > 1 else peer
            print_row(card_name, label, *cells, measure_memory_mib(client))


def kserve():
    """Compare requests per CPU second with KServe's, in alternating rounds."""
    print_header("Card", "Records", "barocard", "KServe", "Median ratio", "Range of ratios")
    for card_name in ("mpap", "fifty", "slopes"):
        table = publish_card(card_name)
        with run_server("barocard", card_name) as ours, run_server("kserve", card_name) as peer:
            for records in (table[:1], table):
                body = encode_records("barocard", records)
                expected = REGISTRY.load(card_name).predict(records).estimate
                for client in (ours, peer):
                    response = client.post(client.predict_url, content=body, headers=HEADERS)
                    assert np.allclose(decode_estimates(response), expected)
                rates = [
                    [measure_requests_per_cpu_second(client, body) for client in (ours, peer)]
                    for _ in range(ROUND_COUNT)
                ]
                ratios = np.divide(*np.transpose(rates))
                cells = [f"{rate:,.0f}" for rate in np.median(rates, axis=0)]
                cells += [f"{np.median(ratios):.1f}×", f"{ratios.min():.1f} to {ratios.max():.1f}"]
                print_row(card_name, f"{len(records):,}", *cells)


def idle():
    """Measure the CPU use of a server without requests, and how soon it follows a promotion."""
    registry, card = Registry(DIRECTORY / "many"), load_mpap_card()
    for index in range(IDLE_MODEL_COUNT):
        registry.promote(registry.publish(card, f"model{index}"))
    second_version = registry.publish(card.model_copy(update={"baseline": 0}), "model0")

    with run_server("barocard", BAROCARD_REGISTRY=registry.location) as client:
        start_seconds = measure_cpu_seconds(client)
        time.sleep(IDLE_SECONDS)
        cpu_fraction = (measure_cpu_seconds(client) - start_seconds) / IDLE_SECONDS

        registry.promote(second_version)
        start_time = time.monotonic()
        while client.get("/v1/models/model0", headers=HEADERS).json()["version"] == 1:
            time.sleep(0.01)
        print(
            f"With {IDLE_MODEL_COUNT:,} models, an idle server uses {cpu_fraction:.1%} of a core, "
            f"and follows a promotion in {time.monotonic() - start_time:.2f} s."
        )


def build_cine_upload(client, path):
    """Return a function that uploads the file or directory at `path`."""
    return build_upload(client, publish_image_model(), path.iterdir() if path.is_dir() else [path])


def count_calls_until(deadline, function):
    call_count = 0
    while time.monotonic() < deadline:
        function()
        call_count += 1
    return call_count


def images():
    """Time whole image requests, and card requests during a stream of them."""
    card_body = encode_records("barocard", publish_card("mpap")[:1])
    publish_image_model()
    cine_directory = get_data_directory() / "cine"
    uploads = {
        "DICOM, 20 files": cine_directory / "dicom/SCD0000401",
        "DICOM, 60 files": cine_directory / "dicom/SCD0000301",
        "NIfTI, 10 slices": cine_directory / "nifti/SCD0000301_4d.nii.gz",
    }
    with run_server("barocard") as client, ThreadPoolExecutor(4) as pool:
        print_header("Upload", "Whole request, ms")
        for label, path in uploads.items():
            upload = build_cine_upload(client, path)
            print_row(label, f"{np.median([measure_milliseconds(upload) for _ in range(15)]):.0f}")

        idle_p99 = run_wrk(client.predict_url, card_body).p99_ms
        seconds = 2 * LOAD_SECONDS
        upload = build_cine_upload(client, uploads["DICOM, 60 files"])
        deadline = time.monotonic() + seconds
        streams = [pool.submit(count_calls_until, deadline, upload) for _ in range(4)]
        busy_p99 = run_wrk(client.predict_url, card_body, seconds).p99_ms
        rate = sum(stream.result() for stream in streams) / seconds
        print(f"\nCard p99: {idle_p99:.1f} ms alone, {busy_p99:.1f} ms beside {rate:.1f} images/s.")


def overload():
    """Send 1,000 records on each of 1,000 connections, while one more client checks estimates.

    Each health check opens a new connection, as those of Kubernetes do.
    """
    table = publish_card("mpap")
    body = encode_records("barocard", table)
    expected = REGISTRY.load("mpap").predict(table).estimate.tolist()
    status_counts, memory_samples, probe_seconds = Counter(), [], []
    with run_server("barocard") as client, ThreadPoolExecutor(1) as pool:
        before = run_wrk(client.predict_url, body)
        flood = pool.submit(run_wrk, client.predict_url, body, OVERLOAD_SECONDS, 1000)
        while not flood.done():
            response = client.post(client.predict_url, content=body, headers=HEADERS)
            if response.is_success:
                assert decode_estimates(response) == expected
            else:
                assert response.headers["retry-after"]
            status_counts[response.status_code] += 1
            probe = httpx.get(client.base_url.join("/livez"), timeout=90, trust_env=False)
            probe_seconds.append(probe.raise_for_status().elapsed.total_seconds())
            memory_samples.append(measure_memory_mib(client))
        after = run_wrk(client.predict_url, body)

    print(f"Shed {flood.result().error_fraction:.0%}. Checked responses: {dict(status_counts)}.")
    print(f"Slowest health check {max(probe_seconds):.1f} s. Peak {max(memory_samples)} MiB.")
    print(
        f"Requests/s: {before.requests_per_second:,.0f} before, "
        f"{after.requests_per_second:,.0f} after."
    )


if __name__ == "__main__":
    run_studies(peers, kserve, idle, images, overload)

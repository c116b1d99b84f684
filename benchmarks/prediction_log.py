"""The cost of the prediction log and of a shadow version, and the memory of an export.

Usage: python benchmarks/prediction_log.py DATA [throughput|half_load|kill|export]
"""

import asyncio
import sys
import time
from contextlib import ExitStack
from statistics import median

import httpx
import numpy as np
import pandas as pd
import psutil
from prometheus_client.parser import text_string_to_metric_families

from barocard_scoring.models.bundled import load_mpap_card
from barocard_service.prediction_log.encryption import write_identity
from common import print_header, print_row, run_studies
from server_setup import (
    API_KEY,
    DIRECTORY,
    HEADERS,
    REGISTRY,
    encode_records,
    measure_requests_per_cpu_second,
    publish_card,
    run_server,
    run_wrk,
)

ROUND_COUNT = 5
CONNECTION_COUNT = 16
IDENTITY_PATH = DIRECTORY / "log.key"
RECIPIENT = write_identity(IDENTITY_PATH)
RECORDS = publish_card("mpap").assign(id=lambda table: "patient-" + table.index.astype(str))
SINGLE_RECORD = encode_records("barocard", RECORDS[:1])


def publish_shadowed_card():
    """Publish the mPAP card as `shadowed`, with a shadow version that has another baseline."""
    card = load_mpap_card()
    REGISTRY.promote(REGISTRY.publish(card, "shadowed"))
    other_card = card.from_dict(card.model_dump(mode="json") | {"baseline": 20}, "the shadow")
    REGISTRY.promote(REGISTRY.publish(other_card, "shadowed"), "shadow")


def run_logging_server(model, log_name):
    variables = {"BAROCARD_PREDICTION_LOG": str(DIRECTORY / log_name)}
    return run_server("barocard", model, BAROCARD_LOG_RECIPIENT=RECIPIENT, **variables)


def measure_shadow_share(client):
    """Return the percentage of all copies so far that the shadow version has scored."""
    time.sleep(1)
    families = text_string_to_metric_families(client.get("/metrics", headers=HEADERS).text)
    counts = {
        sample.labels["result"]: sample.value
        for family in families
        for sample in family.samples
        if sample.name == "barocard_shadow_copies_total"
    }
    return f"{counts['scored'] / sum(counts.values()):.1%}" if counts else ""


def run_export(model, log_name, suffix):
    """Return the export's path, CPU seconds and peak resident MiB, sampled every 10 ms."""
    path = DIRECTORY / f"export.{suffix}"
    command = [sys.executable, "-m", "barocard", "log", "export", model, "--out", path]
    command += ["--identity", IDENTITY_PATH, "--log", DIRECTORY / log_name]
    process = psutil.Popen(command)
    peak_bytes = 0
    while process.poll() is None:
        peak_bytes = max(peak_bytes, process.memory_info().rss)
        cpu_times = process.cpu_times()
        time.sleep(0.01)
    assert process.returncode == 0
    return path, cpu_times.user + cpu_times.system, peak_bytes >> 20


def throughput():
    print_header("On", "Requests per CPU second", "Ratio (range)", "Scored by the shadow")
    with ExitStack() as stack:
        clients = {
            "neither": stack.enter_context(run_server("barocard", "mpap")),
            "log": stack.enter_context(run_logging_server("mpap", "throughput")),
            "shadow": stack.enter_context(run_server("barocard", "shadowed")),
            "log and shadow": stack.enter_context(run_logging_server("shadowed", "throughput")),
        }
        rates = {name: [] for name in clients}
        for _ in range(ROUND_COUNT):
            for name, client in clients.items():
                rates[name].append(measure_requests_per_cpu_second(client, SINGLE_RECORD))

        for name, client in clients.items():
            ratios = [rate / base for rate, base in zip(rates[name], rates["neither"], strict=True)]
            ratio = f"{median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})"
            print_row(name, f"{median(rates[name]):,.0f}", ratio, measure_shadow_share(client))


async def send_at_rate(client, requests_per_second, seconds):
    """Send single records on a fixed schedule, which wrk cannot. Return the achieved rate."""
    url = httpx.URL(client.predict_url)
    lines = [f"POST {url.path} HTTP/1.1", "Host: localhost", "Content-Type: application/json"]
    lines += [f"X-API-Key: {API_KEY}", f"Content-Length: {len(SINGLE_RECORD)}", "", SINGLE_RECORD]
    request = "\r\n".join(lines).encode()
    request_count = int(requests_per_second * seconds)
    start_time = time.monotonic()
    send_times = (start_time + index / requests_per_second for index in range(request_count))

    async def send_on_one_connection():
        reader, writer = await asyncio.open_connection(url.host, url.port)
        for send_time in send_times:
            await asyncio.sleep(send_time - time.monotonic())
            writer.write(request)
            headers = await reader.readuntil(b"\r\n\r\n")
            assert headers.startswith(b"HTTP/1.1 200")
            await reader.readexactly(int(headers.split(b"content-length: ")[1].split()[0]))
        writer.close()

    await asyncio.gather(*(send_on_one_connection() for _ in range(CONNECTION_COUNT)))
    return request_count / (time.monotonic() - start_time)


def half_load():
    with run_server("barocard", "mpap") as client:
        peak_rate = run_wrk(client.predict_url, SINGLE_RECORD).requests_per_second
    with run_logging_server("shadowed", "half_load") as client:
        rate = asyncio.run(send_at_rate(client, peak_rate / 2, seconds=10))
        print_header("Peak requests/s", "Sent requests/s", "Scored by the shadow")
        print_row(f"{peak_rate:,.0f}", f"{rate:,.0f}", measure_shadow_share(client))


def kill():
    print_header("Lost requests", "Seconds before the kill")
    for round_index in range(3):
        log_name, response_times = f"kill-{round_index}", {}
        with run_logging_server("mpap", log_name) as client:
            deadline = time.monotonic() + 2 + 0.1 * round_index
            while time.monotonic() < deadline:
                response = client.post(client.predict_url, content=SINGLE_RECORD, headers=HEADERS)
                response_times[response.headers["x-request-id"]] = time.monotonic()
            kill_time = time.monotonic()
            for worker in client.process.children():
                worker.kill()

        path, *_ = run_export("mpap", log_name, "csv")
        lost_ids = response_times.keys() - set(pd.read_csv(path)["barocard_request_id"])
        first_lost_time = min(map(response_times.get, lost_ids), default=kill_time)
        print_row(len(lost_ids), f"{kill_time - first_lost_time:.2f}")


def export():
    print_header("Records", "Log, MB", "Format", "CPU seconds", "Peak MiB")
    rng, record_count = np.random.default_rng(0), 0
    with run_logging_server("shadowed", "export") as client:
        for expected_count in (100_000, 300_000, 1_000_000):
            while record_count < expected_count:
                records = RECORDS.apply(rng.permutation)
                records["id"] = rng.integers(10**9, size=len(records)).astype(str)
                body = encode_records("barocard", records)
                client.post(client.predict_url, content=body, headers=HEADERS).raise_for_status()
                record_count += len(RECORDS)
            time.sleep(2)
            log_bytes = sum(path.stat().st_size for path in (DIRECTORY / "export").rglob("*.age"))
            for suffix in ("csv", "parquet"):
                _, cpu_seconds, peak_mib = run_export("shadowed", "export", suffix)
                log_mb = f"{log_bytes / 1e6:.1f}"
                print_row(f"{record_count:,}", log_mb, suffix, f"{cpu_seconds:.1f}", peak_mib)


if __name__ == "__main__":
    publish_shadowed_card()
    run_studies(throughput, half_load, kill, export)

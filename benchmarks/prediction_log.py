"""The cost of the prediction log and of a shadow version, and the memory of an export.

Usage: python benchmarks/prediction_log.py DATA [throughput|half_load|small_objects|export]

`throughput` needs `minio` on the PATH.
"""

import asyncio
import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from statistics import median

import httpx
import numpy as np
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
    publish_card,
    run_server,
    run_wrk,
)

ROUND_COUNT = 5
ROUND_SECONDS = 2
CONNECTION_COUNT = 16
THROUGHPUT_CONNECTION_COUNT = 64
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


def run_logging_server(model, log_name, **variables):
    variables = {"BAROCARD_PREDICTION_LOG": str(DIRECTORY / log_name)} | variables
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


@contextmanager
def run_minio():
    """Yield the variables for a MinIO server on loopback, which has the bucket `log`."""
    (DIRECTORY / "minio/log").mkdir(parents=True)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        address = f"127.0.0.1:{probe.getsockname()[1]}"
    secret = "not-a-secret"
    variables = {"MINIO_ROOT_USER": secret, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off"}
    variables |= {"MINIO_BROWSER": "off", "HOME": str(DIRECTORY)}
    command = ["minio", "server", "--quiet", "--address", address, DIRECTORY / "minio"]
    with psutil.Popen(command, env=os.environ | variables, stdout=subprocess.DEVNULL) as process:
        try:
            yield {
                "AWS_ENDPOINT_URL": f"http://{address}",
                "AWS_ACCESS_KEY_ID": secret,
                "AWS_SECRET_ACCESS_KEY": secret,
            }
        finally:
            process.terminate()


def measure_load(client):
    """Return wrk's result, and the requests per second of the worker's CPU time."""
    (worker,) = (item for item in client.process.children() if "worker" in " ".join(item.cmdline()))
    start_seconds = sum(worker.cpu_times()[:2])
    result = run_wrk(client.predict_url, SINGLE_RECORD, ROUND_SECONDS, THROUGHPUT_CONNECTION_COUNT)
    assert result.error_fraction == 0
    cpu_seconds = sum(worker.cpu_times()[:2]) - start_seconds
    return result, result.requests_per_second * ROUND_SECONDS / cpu_seconds


def format_ratio(rates, base_rates):
    ratios = [rate / base_rate for rate, base_rate in zip(rates, base_rates, strict=True)]
    return f"{median(ratios):.0%} ({min(ratios):.0%} to {max(ratios):.0%})"


def throughput():
    print_header("On", "Requests/s", "Ratio (range)", "p99 ms", "Per CPU second", "Shadow scored")
    with ExitStack() as stack:
        s3_variables = stack.enter_context(run_minio()) | {"BAROCARD_PREDICTION_LOG": "s3://log"}
        servers = {
            "neither": run_server("barocard", "mpap"),
            "log in a directory": run_logging_server("mpap", "throughput"),
            "log in MinIO": run_logging_server("mpap", "unused", **s3_variables),
            "shadow": run_server("barocard", "shadowed"),
            "log in a directory, and shadow": run_logging_server("shadowed", "throughput"),
        }
        clients = {name: stack.enter_context(server) for name, server in servers.items()}
        rounds = [
            {name: measure_load(client) for name, client in clients.items()}
            for _ in range(ROUND_COUNT)
        ]
        base_rates = [results["neither"][0].requests_per_second for results in rounds]
        for name, client in clients.items():
            loads, cpu_rates = zip(*(results[name] for results in rounds), strict=True)
            rates = [load.requests_per_second for load in loads]
            cells = [f"{median(rates):,.0f}", format_ratio(rates, base_rates)]
            cells += [f"{median(load.p99_ms for load in loads):.0f}", f"{median(cpu_rates):,.0f}"]
            print_row(name, *cells, measure_shadow_share(client))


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


def small_objects():
    """Export requests that were sent one at a time, so that each is an object of its own."""
    print_header("Records", "Objects", "CPU seconds")
    record_count = 0
    with run_logging_server("mpap", "small") as client:
        for expected_count in (1, 10_000):
            while record_count < expected_count:
                response = client.post(client.predict_url, content=SINGLE_RECORD, headers=HEADERS)
                record_count += response.is_success
            _, cpu_seconds, _ = run_export("mpap", "small", "csv")
            object_count = len(list((DIRECTORY / "small").rglob("*.age")))
            print_row(f"{record_count:,}", f"{object_count:,}", f"{cpu_seconds:.1f}")


def export():
    print_header("Records", "Log, MB", "Format", "CPU seconds", "Peak MiB")
    rng, record_count = np.random.default_rng(0), 0
    with run_logging_server("shadowed", "export") as client:
        for expected_count in (100_000, 500_000):
            while record_count < expected_count:
                records = RECORDS.apply(rng.permutation)
                records["id"] = rng.integers(10**9, size=len(records)).astype(str)
                body = encode_records("barocard", records)
                client.post(client.predict_url, content=body, headers=HEADERS).raise_for_status()
                record_count += len(RECORDS)
            measure_shadow_share(client)  # it waits for the shadow
            log_bytes = sum(path.stat().st_size for path in (DIRECTORY / "export").rglob("*.age"))
            for suffix in ("csv", "parquet"):
                _, cpu_seconds, peak_mib = run_export("shadowed", "export", suffix)
                log_mb = f"{log_bytes / 1e6:.1f}"
                print_row(f"{record_count:,}", log_mb, suffix, f"{cpu_seconds:.1f}", peak_mib)


if __name__ == "__main__":
    publish_shadowed_card()
    run_studies(throughput, half_load, small_objects, export)

"""Start the service, as `barocard serve` does."""

import multiprocessing
import os
import signal
import socket
import sys
import threading
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from time import sleep

from barocard_registry.object_store import ObjectStore
from barocard_registry.registry import REGISTRY_VARIABLE, Registry
from barocard_scoring.dicomweb.types import TOKEN_FILE_VARIABLE, load_pacs_config
from barocard_scoring.errors import BarocardError
from barocard_scoring.utils.environment import RuntimeSettings
from barocard_scoring.utils.onnx_runtime import verify_device
from barocard_service.asgi.auth import Authenticator, is_loopback
from barocard_service.prediction_log.logger import validate_log_settings
from barocard_service.settings import ServiceSettings

_PATH_VARIABLES = (
    "BAROCARD_API_KEYS_FILE",
    "BAROCARD_REGISTRY_CACHE",
    "SSL_CERT_FILE",
    TOKEN_FILE_VARIABLE,
)


def validate_startup_config(settings: ServiceSettings) -> None:
    """Raise `BarocardError` if the keys, log, PACS, registry or device are unusable."""
    Authenticator(settings)
    validate_log_settings(settings)
    load_pacs_config()
    if settings.is_containerized and not os.environ.get(REGISTRY_VARIABLE):
        raise BarocardError(f"in a container, {REGISTRY_VARIABLE} must name the registry")
    Registry()
    if RuntimeSettings.load().device == "cuda":
        # A short-lived process does the check, so that the supervisor holds no GPU memory.
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(verify_device).result()


def run_server(registry: Registry, host: str, port: int, worker_count: int) -> None:
    """Serve `registry` until interrupted."""
    address = _resolve_listen_address(host, port)

    # The workers are separate processes, which read their settings from the environment.
    if ServiceSettings.load().auth != "proxy":
        os.environ["BAROCARD_AUTH"] = "loopback" if is_loopback(address) else "keys"
    os.environ[REGISTRY_VARIABLE] = registry.location
    if log_location := ServiceSettings.load().prediction_log:  # the workers have another directory
        os.environ["BAROCARD_PREDICTION_LOG"] = ObjectStore(log_location, "prediction log").location
    for variable in _PATH_VARIABLES:
        if path := os.environ.get(variable):
            os.environ[variable] = str(Path(path).expanduser().absolute())
    os.environ["BAROCARD_WORKERS"] = str(worker_count)
    validate_startup_config(ServiceSettings.load())

    url_host = f"[{host}]" if ":" in host else host
    page_url = f"http://{url_host}:{port}/ui"
    print(f"Serving {registry.location}. The page is at {page_url}", file=sys.stderr)

    # BentoML keeps the workers' metrics in its home directory, and empties it at each start.
    with TemporaryDirectory(prefix="barocard-") as home_directory:
        os.environ.update(BENTOML_HOME=home_directory, BENTOML_DO_NOT_TRACK="true")
        import bentoml  # it reads those variables once, on import

        bentoml.serve(
            "barocard_service.bento_service:Barocard",
            # BentoML imports from this directory first, so it must not hold the user's scripts.
            working_dir=str(Path(__file__).parents[1]),
            host=address,
            port=port,
            blocking=True,
        )


def exit_with_supervisor() -> None:
    """Shut this worker down if its parent is killed, so that it does not keep the port."""
    supervisor_pid = os.getppid()

    def watch_supervisor() -> None:
        while os.getppid() == supervisor_pid:
            sleep(1)
        os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch_supervisor, name="supervisor-watch", daemon=True).start()


def _resolve_listen_address(host: str, port: int) -> str:
    """Return the IP address of `host`, after checking that `port` is free on it."""
    try:
        family, *_, socket_address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(socket_address, family=family).close()
    except OSError as error:
        raise BarocardError(
            f"cannot listen on {host}:{port}: {error.strerror}. Choose another --port or --host"
        ) from None
    return str(socket_address[0])

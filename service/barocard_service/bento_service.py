"""The BentoML service. BentoML supplies the workers, their supervision and the packaging."""

import os
from typing import Any

import bentoml
from bentoml._internal.utils.analytics.usage_stats import do_not_track
from uvicorn.config import HTTP_PROTOCOLS, LOOP_FACTORIES

from barocard_registry.registry import Registry
from barocard_service.app import create_app
from barocard_service.asgi.protocol import raise_open_file_limit
from barocard_service.memory import configure_garbage_collection
from barocard_service.server import exit_with_supervisor, validate_startup_config
from barocard_service.settings import ServiceSettings

# BentoML sends usage reports unless this is set. Under `bentoml serve` and `bentoml build` it has
# already read the variable, so its cached result must be dropped.
os.environ["BENTOML_DO_NOT_TRACK"] = "true"
do_not_track.cache_clear()

# uvloop accepts one connection per event-loop iteration. Under overload an iteration is long, and
# a health check would wait minutes behind other connections. BentoML has no setting for the loop,
# nor for the protocol class.
LOOP_FACTORIES["auto"] = LOOP_FACTORIES["asyncio"]
HTTP_PROTOCOLS["auto"] = "barocard_service.asgi.protocol:LimitedHttpProtocol"

_settings = ServiceSettings.load()


class RoutedService(bentoml.Service[Any]):  # type: ignore[misc]
    """Serve barocard's routes in front of BentoML's application, which gets lifespan events only.

    BentoML's typed endpoints are many times slower, and log the values of a rejected request.
    Its timeout middleware cannot be disabled, and keeps a timer for every finished request.
    """

    def to_asgi(self, is_main: bool = True) -> Any:
        lifespan_app = super().to_asgi(is_main)
        configure_garbage_collection()
        raise_open_file_limit()
        exit_with_supervisor()
        return create_app(_settings, Registry(), lifespan_app)


@bentoml.service(
    name="barocard",
    service_class=RoutedService,
    workers=_settings.workers,
    http={"host": "0.0.0.0" if _settings.is_containerized else "127.0.0.1"},
    # No request reaches these, but they would record its path, which may hold patient values.
    logging={"access": {"enabled": False}},
    metrics={"enabled": False},
    tracing={"excluded_urls": ".*"},
)
class Barocard:
    """Estimates that add up by hand. Research software, not a medical device."""

    @bentoml.on_deployment  # type: ignore[untyped-decorator]
    def validate_config() -> None:
        """Fail before any worker starts, since BentoML restarts a failed worker indefinitely."""
        validate_startup_config(_settings)

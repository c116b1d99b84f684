"""What every endpoint reads from a request: the predictor that it names, and its context."""

from functools import cache

from barocard_registry.reference import Reference
from barocard_service.asgi.request import Request
from barocard_service.asgi.request_ids import add_version
from barocard_service.asgi.responses import HTTPError
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.predictor import PredictOptions, Predictor, RequestContext


async def find_predictor(
    models: ModelCache,
    request: Request,
    name: str,
    version: str | None = None,
    *,
    allow_retired: bool = False,
) -> Predictor:
    """Return the predictor that a request's path names, and label the request with it."""
    reference = f"{name}@{version}" if version else name
    model_name = name.partition("@")[0]
    if not request.client.may_use_model(model_name):
        raise HTTPError(403, "this key is limited to other models: see GET /v1/models")

    predictor = models.snapshot.predictors_by_reference.get(reference)
    if predictor is None:
        if model_name in models.snapshot.histories:
            request.model_name = model_name  # so that a failed load is labeled too
        predictor = await models.get_or_load(
            Reference.parse(reference), request.client, allow_retired
        )
    request.id = add_version(request.id, predictor.version.number, predictor.version.checksum)
    request.model_name = predictor.version.name
    request.model_version = predictor.version.number
    request.model_checksum = predictor.version.checksum
    return predictor


def read_options(request: Request, has_detail: bool) -> PredictOptions:
    """Read the query parameters `monitor` and, if the protocol has it, `detail`."""
    if not request.scope["query_string"]:
        return _get_default_options(request.client.name)
    detail = has_detail and request.get_bool_query_param("detail", default=False)
    monitor = request.get_bool_query_param("monitor", default=True)
    return PredictOptions(detail, monitor, request.client.name)


@cache
def _get_default_options(client_name: str) -> PredictOptions:
    return PredictOptions(client_name=client_name)


def get_context(request: Request, options: PredictOptions) -> RequestContext:
    """Return what the pipeline may know of a request whose body has been read."""
    return RequestContext(request.id, request.traceparent, request.body_bytes, options)

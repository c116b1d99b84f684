"""`POST /v1/models/{name}/outcomes`: each outcome's way into the log and its version's metrics."""

from datetime import UTC, datetime
from operator import attrgetter

import numpy as np
from msgspec import json

from barocard_registry.errors import NotFoundError
from barocard_registry.reference import Reference
from barocard_service.api.outcome_parsing import (
    Outcome,
    make_outcome_error,
    parse_measurements,
    read_outcomes,
)
from barocard_service.api.requests import find_predictor
from barocard_service.api.schemas import OutcomesResponse
from barocard_service.asgi.request import Request
from barocard_service.asgi.request_ids import VersionTag, get_version_tag
from barocard_service.asgi.responses import Response
from barocard_service.errors import UnavailableError
from barocard_service.inference.model_cache import ModelCache
from barocard_service.inference.predictor import Predictor
from barocard_service.monitoring.outcomes import record_outcomes
from barocard_service.prediction_log.entries import OutcomeEntry
from barocard_service.prediction_log.logger import OutcomeReceipt, PredictionLogger


class OutcomesEndpoint:
    """An outcome belongs to the version that its id names, or else to the one in the path."""

    def __init__(self, models: ModelCache, prediction_logger: PredictionLogger | None) -> None:
        self._models = models
        self._prediction_logger = prediction_logger

    async def post_outcomes(self, request: Request, name: str) -> Response:
        """Validate, store and count the request's outcomes, and respond with their number."""
        default_predictor = await find_predictor(self._models, request, name, allow_retired=True)
        batch, outcomes = await read_outcomes(request, is_log_on=bool(self._prediction_logger))
        groups = await self._group_by_version(request, default_predictor, outcomes)
        for predictor, group in groups.items():
            parse_measurements(batch, group, predictor)

        model_name = default_predictor.version.name
        entries = _build_entries(groups, request.client.name)
        receipt = OutcomeReceipt()
        try:
            if self._prediction_logger:
                await self._prediction_logger.store_outcomes(model_name, entries, receipt)
        except UnavailableError:
            # A retry finds the markers of these, and so would never count them.
            _count_outcomes(groups, receipt.first_indices, request.client.name)
            raise
        unstored_indices = {outcome.position for outcome in outcomes if not outcome.is_stored}
        _count_outcomes(groups, receipt.first_indices | unstored_indices, request.client.name)

        version = (next(iter(groups)) if len(groups) == 1 else default_predictor).version
        accepted_count = len(outcomes) - len(receipt.erased_indices)
        return Response(json.encode(OutcomesResponse(model_name, version.number, accepted_count)))

    async def _group_by_version(
        self, request: Request, default_predictor: Predictor, outcomes: list[Outcome]
    ) -> dict[Predictor, list[Outcome]]:
        predictors: dict[VersionTag | None, Predictor | None] = {None: default_predictor}
        groups: dict[Predictor, list[Outcome]] = {}
        for outcome in outcomes:
            tag = get_version_tag(outcome.request_id)
            if tag and tag not in predictors:
                predictors[tag] = await self._find_version(request, tag)
            predictor = predictors[tag]
            if predictor is None:
                cause = f"names a prediction that no version of {request.model_name} made"
                raise make_outcome_error(outcome.position, outcome.id_field, cause)
            groups.setdefault(predictor, []).append(outcome)
        return groups

    async def _find_version(self, request: Request, tag: VersionTag) -> Predictor | None:
        """The checksum decides, since a restored registry may have given the model a new number."""
        history = self._models.snapshot.histories[request.model_name]
        numbers = (
            number
            for number, version in history.versions.items()
            if version.checksum.startswith(tag.checksum_prefix)
        )
        reference = Reference(history.name, next(numbers, tag.number))
        try:
            predictor = await self._models.get_or_load(
                reference, request.client, allow_retired=True
            )
        except NotFoundError:
            return None
        return predictor if predictor.version.checksum.startswith(tag.checksum_prefix) else None


def _build_entries(
    groups: dict[Predictor, list[Outcome]], client_name: str
) -> dict[int, OutcomeEntry]:
    """Return the last entry for each prediction, by its position in the request."""
    now = datetime.now(UTC)
    latest: dict[tuple[str, int], Outcome] = {}
    entries: dict[int, OutcomeEntry] = {}
    for predictor, outcomes in groups.items():
        target = predictor.model.target_feature
        for outcome in filter(attrgetter("is_stored"), outcomes):
            key = outcome.request_id, outcome.index or 0
            previous = latest.get(key)
            if previous and not previous.is_withdrawal and not outcome.is_withdrawal:
                if previous.estimate != outcome.estimate:
                    cause = "names the same prediction as an earlier outcome with another estimate"
                    raise make_outcome_error(outcome.position, outcome.index_field, cause)
                del entries[previous.position]
            latest[key] = outcome

            measured: float | str | None = outcome.measured
            if outcome.measured is not None and target.levels:
                measured = target.levels[int(outcome.measured)]
            entries[outcome.position] = OutcomeEntry(
                request_id=outcome.request_id,
                index=outcome.index,
                time=now,
                key=client_name,
                target=target.name,
                estimate=outcome.estimate,
                measured=measured,
                follow_up_time=outcome.time,
            )
    return entries


def _count_outcomes(
    groups: dict[Predictor, list[Outcome]], positions: set[int], client_name: str
) -> None:
    for predictor, outcomes in groups.items():
        counted = [
            outcome
            for outcome in outcomes
            if outcome.position in positions
            and outcome.estimate is not None
            and not outcome.is_withdrawal
        ]
        record_outcomes(
            predictor.model,
            predictor.labels,
            client_name,
            estimates=np.array([outcome.estimate for outcome in counted], float),
            measured=np.array([outcome.measured for outcome in counted], float),
            intervals=np.array([outcome.interval for outcome in counted], float).reshape(-1, 2),
        )

"""The same card, checks and explained predictions on other model servers, on loopback only.

Run it in the peer's environment, with the card's file in CARD: `peer_servers.py PEER PORT`.
"""

import json
import os
import sys
from bisect import bisect_right
from itertools import chain
from math import copysign, exp, inf
from pathlib import Path

HOST = "127.0.0.1"
CARD = json.loads(Path(os.environ["CARD"]).read_text())
MODEL_INFO = {"model": "card", "version": 1, "notice": CARD.get("notice"), "synthetic": False}


def resolve_bounds(low, high):
    return -inf if low is None else low, inf if high is None else high


def prepare_limits(feature):
    bounds = (resolve_bounds(*feature.get(key, [None] * 2)) for key in ("limits", "seen"))
    return feature["name"], *chain(*bounds)


def prepare_table(term):
    (axis,) = term["axes"]
    name = axis["feature"]
    rules = [
        {"rule": f"{name} in bin {index}", "features": [name], "points": points}
        for index, points in enumerate(term["points"])
    ]
    levels = {level: index for index, group in enumerate(axis.get("levels", [])) for level in group}
    return name, levels, axis.get("cuts", []), rules


def prepare_slope(term):
    name, step = term["feature"], term.get("step", 0.01)
    start, end = resolve_bounds(term.get("start"), term.get("end"))
    reference = term.get("reference", term.get("start", 0))
    return name, f"{name}: a slope", start, end, reference, term["slope"] / step, step


LIMITS = [prepare_limits(item) for item in CARD["features"] if item["type"] == "number"]
TABLES = [prepare_table(term) for term in CARD["terms"] if "axes" in term]
SLOPES = [prepare_slope(term) for term in CARD["terms"] if "slope" in term]


def predict_record(record):
    total, contributions, warnings = CARD["baseline"], [], []
    for name, low, high, seen_low, seen_high in LIMITS:
        value = record[name]
        if not low <= value <= high:
            raise ValueError(f"{name} is outside its valid limits")
        if not seen_low <= value <= seen_high:
            warnings.append(f"{name} is outside the range seen in training")
    for name, levels, cuts, rules in TABLES:
        value = record[name]
        rule = rules[levels[value] if levels else bisect_right(cuts, value)]
        if rule["points"]:
            total += rule["points"]
            contributions.append(rule)
    for name, rule, start, end, reference, steps_per_unit, step in SLOPES:
        steps = (min(max(record[name], start), end) - reference) * steps_per_unit
        points = int(steps + copysign(0.5000001, steps)) * step
        total += points
        contributions.append({"rule": rule, "features": [name], "points": points})
    total, risk, bands = round(total, 6), CARD.get("risk"), CARD.get("interval")
    band = bands and bisect_right(bands.get("cuts", []), total)
    return {
        "estimate": total,
        "interval": bands and [total + bands["low"][band], total + bands["high"][band]],
        "range": None,
        "flag": total > CARD["flag"].get("cutoff", CARD["flag"]["threshold"]),
        "probability": risk and 1 / (1 + exp(-risk["intercept"] - risk["slope"] * total)),
        "baseline": CARD["baseline"],
        "contributions": contributions,
        "warnings": warnings,
    }


def predict_records(records):
    return MODEL_INFO | {"predictions": list(map(predict_record, records))}


def run_mlserver(port):
    import orjson
    import uvloop
    from mlserver import MLModel, MLServer, ModelSettings, Settings
    from mlserver.types import InferenceResponse, ResponseOutput

    global Runtime

    class Runtime(MLModel):
        async def predict(self, payload):
            names, columns = zip(
                *((tensor.name, tensor.data.root) for tensor in payload.inputs), strict=True
            )
            text = orjson.dumps(
                predict_records(
                    [dict(zip(names, row, strict=True)) for row in zip(*columns, strict=True)]
                )
            ).decode()
            output = ResponseOutput(name="response", shape=[1], datatype="BYTES", data=[text])
            return InferenceResponse(model_name="card", outputs=[output])

    ports = {"host": HOST, "http_port": port, "grpc_port": 0}
    settings = Settings(
        debug=False, parallel_workers=0, metrics_endpoint=None, gzip_enabled=False, **ports
    )

    async def start():
        await MLServer(settings).start(
            [ModelSettings(name="card", implementation="__main__.Runtime")]
        )

    uvloop.run(start())


def run_kserve(port):
    import kserve
    import orjson
    import uvicorn

    class Model(kserve.Model):
        async def predict(self, payload, headers=None):
            return orjson.dumps(predict_records(payload["records"]))

    config_class = uvicorn.Config
    uvicorn.Config = lambda *arguments, **options: config_class(
        *arguments, **options | {"host": HOST, "access_log": False}
    )
    (model := Model("card")).ready = True
    kserve.ModelServer(http_port=port, enable_grpc=False, enable_latency_logging=False).start(
        [model]
    )


def run_mlflow(port):
    import mlflow
    import uvicorn
    from mlflow.pyfunc import scoring_server

    class Model(mlflow.pyfunc.PythonModel):
        def predict(self, context, model_input, params=None):
            return predict_records(model_input.to_dict("records"))

    mlflow.pyfunc.save_model("saved", python_model=Model(), pip_requirements=[])
    uvicorn.run(
        scoring_server.init(mlflow.pyfunc.load_model("saved")),
        host=HOST,
        port=port,
        access_log=False,
    )


def run_uvicorn(port):
    """Repeat the first response to a body of each length: the most that uvicorn can serve."""
    import uvicorn

    responses = {}

    async def app(scope, receive, send):
        body, message = b"", {"more_body": True}
        while message.get("more_body"):
            message = await receive()
            body += message.get("body", b"")
        if len(body) not in responses:
            records = json.loads(body)["records"] if body else []
            responses[len(body)] = json.dumps(predict_records(records)).encode()
        headers = [(b"content-length", b"%d" % len(responses[len(body)]))]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": responses[len(body)]})

    uvicorn.run(app, host=HOST, port=port, loop="asyncio", lifespan="off", access_log=False)


def run_bentoml(port):
    import bentoml

    bentoml.serve(
        "peer_servers:Stock",
        working_dir=str(Path(__file__).parent),
        host=HOST,
        port=port,
        blocking=True,
    )


if __name__ == "__main__":
    peer, port, *sys.argv[1:] = sys.argv[1:]
    globals()[f"run_{peer}"](int(port))
else:
    from bentoml import api, service

    @service
    class Stock:
        @api
        def predict(self, records: list[dict]) -> dict:
            return predict_records(records)

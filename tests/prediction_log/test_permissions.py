"""Each role works on MinIO with the manual's S3 permissions, granted by a bucket policy."""

import json
import re
import subprocess

import pytest

from barocard import Registry
from barocard_registry.errors import StoreError
from support.cards import POSITIVE_RECORD
from support.cli import ROOT, find_executable
from support.prediction_log import LogFixture, identify_outcomes, invoke, run_in_process
from support.storage import CREDENTIAL

pytestmark = pytest.mark.slow


def read_documented_actions(role):
    """Return the actions in the manual's row for `role`, by prefix."""
    lines = (ROOT / "docs/prediction-log.md").read_text().splitlines()
    (row,) = (line for line in lines if line.startswith(f"| {role} |") and "s3:" in line)
    cells = (re.findall(r"s3:\w+", cell) for cell in row.split("|")[2:4])
    return dict(zip(["log", "team"], cells, strict=True))


def grant_to_anonymous(minio, actions_by_prefix):
    statements = []
    for prefix, actions in actions_by_prefix.items():
        for action in actions:
            statement = {"Effect": "Allow", "Principal": "*", "Action": action}
            if action == "s3:ListBucket":
                condition = {"StringLike": {"s3:prefix": f"{prefix}/*"}}
                statement |= {"Resource": "arn:aws:s3:::models", "Condition": condition}
            else:
                statement["Resource"] = f"arn:aws:s3:::models/{prefix}/*"
            statements.append(statement)
    policy = json.dumps({"Version": "2012-10-17", "Statement": statements})
    command = [find_executable("curl"), "--fail-with-body", "--silent", "--noproxy", "*"]
    command += ["--aws-sigv4", "aws:amz:us-east-1:s3", "--user", f"{CREDENTIAL}:{CREDENTIAL}"]
    command += ["--header", "x-amz-content-sha256: UNSIGNED-PAYLOAD", "--request", "PUT"]
    subprocess.run(
        [*command, "--data", policy, f"http://{minio.address}/models?policy="], check=True
    )


def test_every_role_needs_only_its_documented_permissions(minio, mpap, tmp_path, monkeypatch):
    registry = Registry(minio.url)
    registry.promote(registry.publish(mpap, "m"))
    log = LogFixture(tmp_path, "s3://models/log")
    monkeypatch.setenv("AWS_SKIP_SIGNATURE", "true")
    monkeypatch.setenv("BAROCARD_REGISTRY", minio.url)

    grant_to_anonymous(minio, read_documented_actions("Servers"))
    with run_in_process(Registry(), log) as service:
        response = service.predict("m", [POSITIVE_RECORD | {"id": key} for key in "ab"])
        for _ in range(2):
            service.post_outcomes("m", identify_outcomes(response, [40, 41])).raise_for_status()

    grant_to_anonymous(minio, read_documented_actions("`export`"))
    assert log.run("export", "m", "--out", tmp_path / "t.csv").exit_code == 0
    with pytest.raises(StoreError, match=r"403|privileges"):
        log.run("replay", response.headers["x-request-id"])

    grant_to_anonymous(minio, read_documented_actions("`replay`"))
    assert "agrees" in log.run("replay", response.headers["x-request-id"]).stdout

    grant_to_anonymous(minio, read_documented_actions("`erase`"))
    assert "Erased 1" in log.run("erase", "--id", "a", "--yes").stdout

    grant_to_anonymous(minio, read_documented_actions("`delete`"))
    result = invoke("log", "delete", "--older-than", 0, "--yes", "--log", log.location)
    assert "deleted 3 object" in result.stdout

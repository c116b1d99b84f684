"""Validate every manifest with a real kube-apiserver. No pod runs, since there are no nodes."""

import json
import os
import subprocess

import pytest
import yaml

from barocard import Registry, RegScore
from support.cards import make_synthetic_clinic
from support.cli import BIN, ROOT, find_executable, run_process
from support.docs import extract_examples
from support.prediction_log import LogFixture, name_outcomes, run_in_process
from support.server import find_free_port, wait_until

pytestmark = pytest.mark.slow

KUSTOMIZATIONS = sorted(path.parent for path in ROOT.glob("k8s/*/kustomization.yaml"))


def make_permissive_crd(kind):
    """Make a CRD that accepts any field, as a stand-in for the Prometheus operator's."""
    group, plural = "monitoring.coreos.com", f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    versions = [{"name": "v1", "served": True, "storage": True, "schema": schema}]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": versions,
        },
    }


@pytest.fixture(scope="module")
def kubectl(tmp_path_factory):
    directory, port = tmp_path_factory.mktemp("cluster"), find_free_port()
    client_url, peer_url = (f"http://127.0.0.1:{find_free_port()}" for _ in range(2))
    (directory / "tokens").write_text("token,admin,1,system:masters\n")
    subprocess.run(
        [find_executable("openssl"), "genrsa", "-out", "key", "2048"], cwd=directory, check=True
    )
    etcd = [
        find_executable("etcd"),
        "--listen-client-urls",
        client_url,
        "--advertise-client-urls",
        client_url,
    ]
    etcd += ["--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url]
    etcd += ["--initial-cluster", f"default={peer_url}"]
    settings = {
        "etcd-servers": client_url,
        "bind-address": "127.0.0.1",
        "advertise-address": "127.0.0.1",
        "endpoint-reconciler-type": "none",
        "secure-port": port,
        "cert-dir": "certificates",
        "authorization-mode": "RBAC",
        "token-auth-file": "tokens",
        "service-account-issuer": "tests",
        "service-account-key-file": "key",
        "service-account-signing-key-file": "key",
    }
    server = [
        find_executable("kube-apiserver"),
        *(f"--{key}={value}" for key, value in settings.items()),
    ]
    options = [f"--server=https://127.0.0.1:{port}", "--token=token", "--insecure-skip-tls-verify"]

    def run_kubectl(*arguments, stdin=None):
        command = [
            find_executable("kubectl"),
            *options,
            f"--cache-dir={directory}",
            f"--kubeconfig={os.devnull}",
            *arguments,
        ]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)

    with (
        run_process(directory / "log", *etcd, cwd=directory),
        run_process(directory / "log", *server, cwd=directory),
    ):
        wait_until(lambda: run_kubectl("get", "--raw=/readyz").returncode == 0)
        run_kubectl("apply", "-f", ROOT / "k8s/base/namespace.yaml").check_returncode()
        for kind in ("ServiceMonitor", "PrometheusRule"):
            definition = json.dumps(make_permissive_crd(kind))
            run_kubectl("apply", "-f-", stdin=definition).check_returncode()
        run_kubectl("wait", "--for=condition=established", "crd", "--all").check_returncode()
        yield run_kubectl


def apply_dry_run(kubectl, manifests):
    return kubectl("apply", "--dry-run=server", "--warnings-as-errors", "-f-", stdin=manifests)


@pytest.mark.parametrize("directory", KUSTOMIZATIONS, ids=lambda directory: directory.name)
def test_manifests_pass_restricted_pod_security(kubectl, directory):
    result = apply_dry_run(kubectl, kubectl("kustomize", directory).stdout)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize(
    ("original", "replacement", "message"),
    [
        ("runAsNonRoot: true", "runAsNonRoot: false", "PodSecurity"),
        ("preStop", "prestop", "unknown field"),
    ],
)
def test_dry_run_invalid_manifest_is_rejected(kubectl, original, replacement, message):
    manifests = kubectl("kustomize", ROOT / "k8s/gpu").stdout
    assert "nvidia.com/gpu: 1" in manifests
    result = apply_dry_run(kubectl, manifests.replace(original, replacement))
    assert result.returncode != 0
    assert message in result.stderr


def test_monitoring_lets_prometheus_discover_pods_but_not_read_secrets(kubectl):
    def is_allowed(verb, resource):
        account = "system:serviceaccount:monitoring:prometheus-k8s"
        result = kubectl("auth", "can-i", verb, resource, "-n", "barocard", "--as", account)
        return result.stdout.strip() == "yes"

    assert not is_allowed("watch", "pods")

    kubectl("apply", "-k", ROOT / "k8s/monitoring").check_returncode()

    wait_until(lambda: is_allowed("watch", "pods"))
    for resource in ("services", "endpoints", "endpointslices.discovery.k8s.io"):
        assert is_allowed("list", resource), resource
    assert not is_allowed("get", "secrets")


def test_manual_mounts_dashboard_where_kube_prometheus_reads_it(kubectl, monkeypatch):
    monkeypatch.chdir(ROOT)
    kubectl("create", "namespace", "monitoring").check_returncode()
    kubectl("-n", "monitoring", "create", "deployment", "grafana", "--image=grafana")
    (script,) = (text for text in extract_examples("docs/deployment.md", "sh") if "grafana" in text)

    for line in script.splitlines():
        kubectl(*line.split()[1:]).check_returncode()

    deployment = json.loads(kubectl("-n", "monitoring", "get", "deploy/grafana", "-ojson").stdout)
    pod = deployment["spec"]["template"]["spec"]
    ((mount,),) = (container["volumeMounts"] for container in pod["containers"])
    assert mount["mountPath"].startswith("/grafana-dashboard-definitions/0/")
    config_map = pod["volumes"][0]["configMap"]["name"]
    assert (
        "barocard_records" in kubectl("-n", "monitoring", "get", "cm", config_map, "-oyaml").stdout
    )


@pytest.mark.parametrize("source", ["table", "log"])
def test_cronjob_script_publishes_promotable_candidate_with_report(tmp_path, source):
    job = yaml.safe_load((ROOT / "k8s/retraining/cronjob.yaml").read_text())
    (container,) = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]["containers"]
    registry = Registry(tmp_path / "registry")
    card = RegScore(2, flag=">120").fit(*make_synthetic_clinic()).card_
    registry.promote(registry.publish(card, "mpap"))

    variables = {entry["name"]: entry["value"] for entry in container["env"]}
    variables |= {
        "HOME": str(tmp_path),
        "TABLE": str(tmp_path / "new.csv"),
        "EXPORT": str(tmp_path / "served.parquet"),
        "REPORT_DIRECTORY": str(tmp_path),
        "PATH": f"{BIN}:{os.defpath}",
        "BAROCARD_REGISTRY": registry.location,
    }
    X, y = make_synthetic_clinic(200, seed=1)
    if source == "table":
        X.assign(pressure=y, better=y + 1).to_csv(tmp_path / "new.csv", index=False)
        variables["REPORT_OPTIONS"] = ""
    else:
        log = LogFixture(tmp_path)
        with run_in_process(registry, log) as service:
            response = service.predict("mpap", X.to_dict("records"))
            service.post_outcomes("mpap", name_outcomes(response, y)).raise_for_status()
        variables |= log.variables | {"IDENTITY": str(log.identity_path)}
        variables["REPORT_OPTIONS"] += " --resamples=20 --jobs=1"

    subprocess.run(container["command"], env=variables, check=True)
    assert registry.history("mpap").aliases == {"production": 1, "candidate": 2}
    assert registry.load("mpap@2").provenance.rows == 200
    assert "TRIPOD" in (tmp_path / "mpap@2.html").read_text()
    assert registry.promote("mpap@candidate").number == 2

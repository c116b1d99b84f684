"""The undocumented parts of BentoML and uvicorn that the service uses.

`test_slow_clients.py` checks the behavior that depends on them.
"""

import subprocess
import sys

import pytest
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from barocard_service.asgi.protocol import LimitedHttpProtocol

pytestmark = pytest.mark.slow


def run_python(script, **variables):
    environment = {"PATH": "", **variables}
    return subprocess.check_output([sys.executable, "-c", script], env=environment, text=True)


def test_import_disables_usage_reports_that_bentoml_has_cached(tmp_path):
    script = (
        "from bentoml._internal.utils.analytics.usage_stats import do_not_track\n"
        "print(do_not_track())\n"
        "import barocard_service.bento_service\n"
        "print(do_not_track())"
    )
    assert run_python(script, BENTOML_HOME=str(tmp_path)).split() == ["False", "True"]


def test_import_makes_uvicorn_choose_asyncio_over_uvloop(tmp_path):
    script = (
        "import uvicorn, uvloop, barocard_service.bento_service\n"
        "print(uvicorn.Config(None).get_loop_factory().__module__)"
    )
    assert run_python(script, BENTOML_HOME=str(tmp_path)).startswith("asyncio")


def test_import_makes_uvicorn_choose_limited_protocol(tmp_path):
    script = (
        "import uvicorn, barocard_service.bento_service\n"
        "config = uvicorn.Config(lambda *_: None)\n"
        "config.load()\n"
        "print(config.http_protocol_class.__name__)"
    )
    assert run_python(script, BENTOML_HOME=str(tmp_path)).strip() == "LimitedHttpProtocol"


def test_limited_protocol_overrides_only_methods_that_uvicorn_has():
    overrides = {name for name in vars(LimitedHttpProtocol) if not name.startswith("_")}
    assert overrides <= vars(HttpToolsProtocol).keys()

"""Extract and run the examples in the manual."""

import os
import re
import subprocess

from support.cli import BIN, ROOT


def extract_examples(page, language):
    text = (ROOT / page).read_text(encoding="utf-8")
    return re.findall(rf"```{language}\n(.*?)```", text, re.DOTALL)


def run_shell(script):
    environment = os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}", "no_proxy": "127.0.0.1"}
    return subprocess.check_output(["sh", "-ec", script], env=environment, text=True)

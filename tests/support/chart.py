"""Renders the Helm chart. `make manifest` writes deploy/berth.yaml with this."""

import json
import subprocess
import sys

from berth.sandbox.binaries import installed
from tests.support.live import DEPLOY

HEADER = "# The chart in deploy/chart with its default values. Written by `make manifest`.\n"


def rendered(namespace="kube-system", **values):
    helm = installed("helm", ["kubernetes-helm"]) / "helm"
    command = [helm, "template", "berth", DEPLOY / "chart", "--include-crds", "-n", namespace, "-f", "-"]
    return subprocess.run(
        command, input=json.dumps(values), stdout=subprocess.PIPE, text=True, check=True
    ).stdout


if __name__ == "__main__":
    sys.stdout.write(HEADER + rendered())

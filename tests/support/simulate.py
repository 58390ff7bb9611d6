import json
from dataclasses import dataclass

import yaml

from berth.cli.main import main


@dataclass
class Result:
    status: int
    out: str
    err: str

    @property
    def pods(self):
        assert self.status == 0, self.err
        return {pod["name"]: pod for pod in json.loads(self.out)["pods"]}

    @property
    def nodes(self):
        return {name: pod["node"] for name, pod in self.pods.items()}


class Simulator:
    def __init__(self, folder, capsys):
        self.path = folder / "input.yaml"
        self._capsys = capsys

    def __call__(self, *objects, flags=()):
        return self.text(yaml.safe_dump_all(objects), *flags)

    def text(self, content, *flags):
        self.path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return self.command(self.path, "-o", "json", *flags)

    def command(self, *argv):
        return Result(main(["simulate", *map(str, argv)]), *self._capsys.readouterr())

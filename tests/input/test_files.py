"""Files as people save them give the same result as clean ones, or a message that says what is wrong."""

import gzip
import json

import pytest
import yaml

from tests.support import objects as o

CLEAN = """\
apiVersion: v1
kind: Node
metadata: {name: node}
status:
  capacity: {cpu: "1", pods: "9"}
---
apiVersion: v1
kind: Pod
metadata:
  name: pod
spec:
  containers:
  - name: main
    resources: {requests: {cpu: "1"}}
"""
OBJECTS = list(yaml.safe_load_all(CLEAN))
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
SAME = {
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "a BOM": "\ufeff" + CLEAN,
    "UTF-16": CLEAN.encode("utf-16"),
    "empty documents and comments": f"---\n# one\n---\n{CLEAN}---\n\n---\n# two\n",
    "bare numbers": CLEAN.replace('"1"', "1"),
    "fractions": CLEAN.replace('"1"', "1.0"),
    "nulls": CLEAN.replace("  name: pod", "  name: pod\n  labels:\n  creationTimestamp: null")
    + "  affinity:\nstatus: {}\n",
    "a date and a time as labels": CLEAN.replace(
        "  name: pod", "  name: pod\n  labels: {day: 2026-01-01, at: 12:30, on: a}"
    ),
    "merge keys": CLEAN.replace(
        '{requests: {cpu: "1"}}', '{limits: &a {cpu: "5"}, requests: {<<: *a, cpu: "1"}}'
    ),
    "an anchor that is used again": CLEAN.replace('"9"', '&n "9"').replace(
        '{requests: {cpu: "1"}}', '{limits: {cpu: &n "1"}, requests: {cpu: *n}}'
    ),
    "another program's tags": CLEAN.replace("name: main", "name: main\n    image: !Ref image"),
    "explicit tags": CLEAN.replace("  name: pod", "  name: pod\n  labels: !!map {version: !!str 1}"),
    "the same object twice": f"{CLEAN}---\n{CLEAN}",
    "a YAML list": yaml.safe_dump(AS_LIST),
    "a JSON list": json.dumps(AS_LIST, indent="\t"),
    "a JSON list with a BOM": "\ufeff" + json.dumps(AS_LIST),
    "a list under another name": json.dumps(AS_LIST | {"kind": "list"}),
    "a JSON array": "\n " + json.dumps(OBJECTS),
    "JSON objects one after another": "\n".join(json.dumps(each, indent=1) for each in OBJECTS),
    "the API server's own lists": json.dumps(
        [
            {
                "apiVersion": "v1",
                "kind": f"{each['kind']}List",
                "items": [each | {"kind": "", "apiVersion": ""}],
            }
            for each in OBJECTS
        ]
    ),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_gives_the_same_result_with(simulate, content):
    assert simulate.text(content).nodes == {"pod": "node"}


BOMB = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))
BAD = {
    "input.yaml:10:1: a tab is used to indent": CLEAN.replace("  name: pod", "\tname: pod"),
    "input.yaml:14:5: a tab is used to indent": CLEAN.replace("    resources", "    \tresources"),
    "1:1: this is a Markdown fence": f"```yaml\n{CLEAN}```\n",
    "line 1 has a no-break space": CLEAN.replace(": ", ":\xa0", 1),
    "v1 has no 'Pods'; did you mean 'Pod'?": CLEAN.replace("Pod", "Pods"),
    "line 1 has //": f"// nodes\n{json.dumps(AS_LIST, indent=1)}",
    "alias *b has no anchor": "a: *b",
    "<< needs a mapping": "a: {<<: 1}",
    ":7: Pod pod: metadata.labels[...]: Expected `str`, got `int`; put the value in": CLEAN.replace(
        "  name: pod", "  name: pod\n  labels: {version: 1}"
    ),
    ":7: Pod default/pod: spec.containers[0].resources.requests.cpu: '1 core' is not": CLEAN.replace(
        '{cpu: "1"}}', "{cpu: 1 core}}"
    ),
    "'memroy' is not a resource; did you mean 'memory'": CLEAN.replace('{cpu: "1"}}', "{memroy: 1}}"),
    "does not fit in 64 bits": json.dumps(o.pod("p", activeDeadlineSeconds=10**30)),
    "must not be negative": CLEAN.replace('"9"', "-1"),
    "input.yaml:16: Node node: is defined differently at ": CLEAN + "---\n" + CLEAN.replace('"9"', '"8"'),
    "it has no kind": "replicas: 3\n",
    "Expected `object`, got `str`": "just words\n",
    "'pod' has the wrong case": CLEAN.replace("Pod", "pod"),
    "metadata.name is required": CLEAN.replace("  name: pod\n", "  labels: {}\n"),
    "must be apps/v1 for a Deployment": "{apiVersion: extensions/v1beta1, kind: Deployment}",
    "a template that has not been rendered": CLEAN.replace("name: pod", "name: {{ .Release.Name }}"),
    "is compressed": gzip.compress(CLEAN.encode()),
    "byte 3 is not utf-8 text": b"a: \xe9\n",
    "nested deeper than the limit": "a: " + "[" * 200 + "]" * 200,
    "nest": "[" * 200_000 + "]" * 200_000,
    "aliases expand to more than the limit": BOMB,
    "inside its own anchor": "a: &a [*a]",
    "past the limit of 1,000,000 pods": json.dumps(o.workload("Deployment", "d", replicas=2_000_000_000)),
    "no PriorityClass 'high' is given": json.dumps(o.pod("p", priorityClassName="high")),
    "'Exist' is not one of Equal, Exists": json.dumps(
        o.pod("p", tolerations=[{"key": "a", "operator": "Exist"}])
    ),
    "spec.selector does not match": json.dumps(
        o.workload("Deployment", "d", selector={"matchLabels": {"a": "b"}})
    ),
}


@pytest.mark.parametrize(("message", "content"), BAD.items(), ids=BAD)
def test_is_refused_with(simulate, message, content):
    result = simulate.text(content)
    assert (result.status, result.out) == (2, "")
    assert result.err.startswith(f"berth: {simulate.path}")
    assert message in result.err


def test_a_missing_file_and_an_empty_folder_are_named(simulate, tmp_path):
    assert simulate.command(tmp_path / "absent.yaml").err.endswith("absent.yaml: No such file or directory\n")
    assert "has no .yaml" in simulate.command(tmp_path).err


@pytest.mark.parametrize("content", ["", "# nothing\n", '{"apiVersion": "v1", "kind": "List", "items": []}'])
def test_an_input_with_no_objects_is_named(simulate, content):
    assert simulate.text(content).err == f"berth: {simulate.path}: has no objects\n"


def test_a_folder_is_read_at_any_depth_without_its_hidden_files(simulate, tmp_path):
    for name, content in {
        "a.json": json.dumps(OBJECTS[0]),
        "in/b.yml": json.dumps(OBJECTS[1]),
        ".ci/c.yaml": "]",
        "d.md": "]",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(content)
    assert simulate.command(tmp_path, "-o", "json").nodes == {"pod": "node"}


def test_names_cannot_drive_the_terminal(simulate):
    simulate(o.node("n"), o.pod("[red]\x1b[2J"))
    assert r"[red]\x1b[2J" in simulate.command(simulate.path).out

"""How long `berth ui` takes to answer, on a generated fleet.

python -m benchmarks.dashboard [NODES WAITING_PODS]
"""

import json
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.request import urlopen

from tests.support.browser import Dashboard, Tab, chromium
from tests.support.fleet import fleet


def timed(work, *arguments):
    began = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - began


def main(nodes=3000, waiting=20_000):
    objects, queues = fleet(nodes, waiting)
    pod = "{namespace}/{name}".format(**objects[-1]["metadata"])
    with tempfile.TemporaryDirectory() as name, chromium() as browser:
        folder, page = Path(name), Tab(browser).page
        (folder / "fleet.json").write_text(json.dumps(objects))
        (folder / "queues.json").write_text(json.dumps(queues))
        with Dashboard(
            folder / "log", "-f", folder / "fleet.json", "--queues", folder / "queues.json"
        ) as served:
            print(f"{nodes:,} nodes, {waiting:,} waiting pods")
            print(f"{timed(served.await_url, 600):6.2f} s  until it listens")

            def show(path, selector):
                page.goto(served.url + path)
                page.wait_for_selector(selector)

            def fixes():
                urlopen(f"{served.url}explanation?pod={pod}&fixes").read()

            pages = {
                "the first page": ("", "#totals"),
                "a search": ("search?q=-19", "#pods"),
                "the last page of waiting work, by size": ("waiting?sort=gpus&page=9999", "#units"),
                "an explanation's causes": (f"pod?name={pod}", ".summary"),
            }
            for what, where in pages.items():
                print(f"{timed(show, *where):6.2f} s  {what}, drawn in Chromium")
            with ThreadPoolExecutor() as pool:
                trying = pool.submit(timed, fixes)
                print(f"{timed(show, *pages['a search']):6.2f} s  a search, while fixes are tried")
                print(f"{trying.result():6.2f} s  those fixes")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))

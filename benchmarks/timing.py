"""Times the core alone, with no API server."""

import gc
import statistics
import time

from berth.engine.changes import Deleted, Updated
from berth.model import api
from tests.support import objects as o
from tests.support.core import Core, decode


def fleet(count, **fields):
    labels = [{o.ZONE: f"z{index % 3}", "rack": f"r{index % 100}"} for index in range(count)]
    return [o.node(f"n{index}", labels=each, **fields) for index, each in enumerate(labels)]


def to_rest(core: Core):
    """The actions, with none of the checks that tests make."""
    actions = []
    while decision := core.scheduler.step(core.now):
        if decision.fault:
            raise decision.fault
        actions += decision.actions
    return actions


def seconds_for(work):
    gc.collect()
    gc.freeze()
    began = time.process_time()
    work()
    return time.process_time() - began


def churn(core: Core, pods, alive=100):
    """Seconds for a stream of pods that arrive one by one, are placed, and leave."""
    stream = [decode(each) for each in pods]

    def work():
        for index, pod in enumerate(stream):
            core.translator.apply(Updated(pod), core.now)
            if index >= alive:
                core.translator.apply(Deleted(api.Pod, stream[index - alive].key), core.now)
            to_rest(core)
            assert pod.key in core.cluster.placed

    seconds = seconds_for(work)
    for pod in stream[-alive:]:
        core.translator.apply(Deleted(api.Pod, pod.key), core.now)
    return seconds


def median_ratio(rounds, measure, baseline):
    """Taking turns spreads the machine's noise over both."""
    return statistics.median(measure() / baseline() for _ in range(rounds))

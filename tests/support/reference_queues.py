"""Random queue trees, and a plain account of what they allow, computed from the configuration alone."""

from collections import Counter
from itertools import combinations

from tests.support import objects as o
from tests.support import queues as q

CPU = "vcore"


def random_tree(dice):
    """Only vcores and GPUs are bounded, in whole numbers."""

    def make(name, depth, ceiling, apps):
        most = {r: dice.randint(ceiling[r] // 2, ceiling[r]) for r in ceiling if dice.random() < 0.35}
        apps = dice.randint(1, apps or 4) if apps or dice.random() < 0.1 else 0
        count = dice.choice([0, 2]) if depth < 2 else 0
        ceiling = ceiling | most
        children = [make(f"{name}{index}", depth + 1, ceiling, apps) for index in range(count)]
        promised = sum((_promised(each) for each in children), Counter())
        wanted = {r: dice.randint(1, 4) for r in ceiling if dice.random() < (0.6 if r == CPU else 0.2)}
        guaranteed = {r: min(max(n, promised[r]), ceiling[r]) for r, n in wanted.items()}
        properties = {
            "preemption.delay": "5s",
            "preemption.policy": dice.choices(["default", "fence", "disabled"], [12, 1, 1])[0],
            "application.sort.policy": dice.choice(["fifo", "fair"]),
            "priority.offset": dice.choice([0, 0, 0, 1, -1]),
            "priority.policy": dice.choices(["default", "fence"], [9, 1])[0],
        }
        limit = {"users": ["*"], "maxresources": {CPU: min(3, ceiling[CPU])}}
        limits = [limit] if not children and dice.random() < 0.15 else []
        fields = {"properties": properties, "maxapplications": apps, "limits": limits}
        return q.queue(name, *children, guaranteed=guaranteed, most=most, **fields)

    while True:
        tree = q.tree(*[make(name, 1, {CPU: 12, o.GPU: 6}, 0) for name in "abc"])
        try:
            q.parsed(tree)
        except Exception as error:
            if "add up to" not in str(error):
                raise
        else:
            return tree


def _promised(queue):
    return Counter(queue["resources"]["guaranteed"]) or sum(map(_promised, queue["queues"]), Counter())


def size(pod):
    requests = pod["spec"]["containers"][0]["resources"]["requests"]
    return Counter({CPU if name == "cpu" else name: int(amount) for name, amount in requests.items()})


def lineage(pod):
    """From its leaf up to, but without, the root."""
    parts = pod["metadata"]["labels"]["queue"].split(".")
    return [".".join(parts[:end]) for end in range(len(parts), 1, -1)]


def application(pod):
    labels = pod["metadata"]["labels"]
    return labels.get(o.GANG) or labels["applicationId"]


def user(pod):
    return pod["metadata"].get("annotations", {}).get(f"{q.Y}user.info")


class Quotas:
    def __init__(self, tree):
        self.queues = {}
        self._add(tree["partitions"][0]["queues"][0], "root")
        self.leaves = [path.removeprefix("root.") for path, each in self.queues.items() if not each["queues"]]

    def _add(self, queue, path):
        self.queues[path] = queue
        for child in queue["queues"]:
            self._add(child, f"{path}.{child['name']}")

    def usage(self, path, pods):
        return sum((size(each) for each in pods if path in lineage(each)), Counter())

    def passed(self, pod, others):
        """The queues whose limits the pod would pass on top of the others, from its leaf up."""
        found, asked = [], size(pod)
        for path in lineage(pod):
            queue, inside = self.queues[path], [each for each in others if path in lineage(each)]
            bounds = [(queue["resources"]["max"], inside)]
            bounds += [
                (n["maxresources"], [e for e in inside if user(e) == user(pod)]) for n in queue["limits"]
            ]
            if self._has_too_many(path, pod, others) or any(
                self.usage(path, counted)[r] + asked[r] > most[r]
                for most, counted in bounds
                for r in most.keys() & asked.keys()
            ):
                found.append(path)
        return found

    def _has_too_many(self, path, pod, others):
        apps = {application(each) for each in others if path in lineage(each)}
        return application(pod) not in apps and 0 < self.queues[path]["maxapplications"] <= len(apps)

    def breaks_guarantee(self, asker, victims, running):
        for path in {path for each in victims for path in lineage(each)} - set(lineage(asker)):
            used, lost = self.usage(path, running), self.usage(path, victims)
            guaranteed = self.queues[path]["resources"]["guaranteed"]
            for r in guaranteed.keys() & lost.keys():
                if used[r] - lost[r] < guaranteed[r] and (used[r] >= guaranteed[r] or r == o.GPU):
                    return True
            for each in victims:
                touched = guaranteed.keys() & size(each).keys() if path in lineage(each) else ()
                if touched and all(used[r] < guaranteed[r] for r in touched):
                    return True
        return False

    def may_reclaim(self, asker, victim, running):
        """By YuniKorn's laws, but for the victim's guarantee."""
        own = [path for path in lineage(asker) if path not in lineage(victim)]
        theirs = [path for path in lineage(victim) if path not in lineage(asker)]
        fenced = any(self._property(path, "preemption.policy") == "fence" for path in own)
        full = set(self.passed(asker, running)) & set(own)
        if not own or fenced or full or self._property(theirs[0], "preemption.policy") == "disabled":
            return False
        fits = [
            self.usage(path, running)[r] + size(asker)[r] <= guarantee
            for path in own
            for r, guarantee in self.queues[path]["resources"]["guaranteed"].items()
            if r in size(asker)
        ]
        return bool(fits) and all(fits) and self._seen(victim, theirs) <= self._seen(asker, own)

    def lawful_victims(self, asker, running, capacity):
        """Any set that would let the asker take back, by exhaustive search; None if there is none."""
        if any(self._has_too_many(path, asker, running) for path in lineage(asker)):
            return None
        pool = [each for each in running if self.may_reclaim(asker, each, running)]
        for count in range(1, len(pool) + 1):
            for victims in combinations(pool, count):
                rest = [each for each in running if each not in victims]
                if not (self.breaks_guarantee(asker, victims, running) or self.passed(asker, rest)):
                    for node, room in capacity.items():
                        used = sum((size(e) for e in rest if e["spec"]["nodeName"] == node), size(asker))
                        if used <= room:
                            return victims
        return None

    def _property(self, path, key):
        return self.queues[path]["properties"][key]

    def _seen(self, pod, paths):
        priority = pod["spec"].get("priority", 0)
        for path in paths:
            hidden = self._property(path, "priority.policy") == "fence"
            priority = (0 if hidden else priority) + self._property(path, "priority.offset")
        return priority

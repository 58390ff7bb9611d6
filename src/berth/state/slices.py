"""ResourceSlices and DeviceTaintRules, and the devices that they publish to each node."""

from collections.abc import Callable, Iterator, Mapping

from berth.model import api
from berth.model.devices import DeviceClass, DeviceId, DeviceTaintRule, ResourceSlice, TaintSelector
from berth.model.features import Features
from berth.state.columns import Ints
from berth.state.inventory import SHARED, Device, DeviceTaint, Published, Reach
from berth.state.pools import BARRING_EFFECTS, RuleTaint, check_slice, publish
from berth.state.storage import Shelves

_NOTHING = Reach(())


class Slices:
    def __init__(
        self,
        classes: Mapping[str, DeviceClass],
        rows_matching: Callable[[api.NodeSelector], Ints],
        on_change: Callable[[list[Published]], None],
    ) -> None:
        """`on_change` is given all that a pool published before a change, and publishes after it."""
        self.slices: dict[str, ResourceSlice] = {}
        self.rules: dict[str, DeviceTaintRule] = {}
        #: By node name, or SHARED.
        self.published: Shelves[Published] = Shelves()
        self.devices: dict[DeviceId, Device] = {}
        #: Rises whenever a pool is read again.
        self.version = 0
        self._features = Features()
        self._classes = classes
        self._rows_matching = rows_matching
        self._on_change = on_change
        self._pools: Shelves[ResourceSlice] = Shelves()
        self._of_pool: dict[str, list[Published]] = {}
        #: By the name of the pool that they select, or "" for any.
        self._rules_for: Shelves[DeviceTaintRule] = Shelves()
        self._local: dict[str, Reach] = {}
        #: For each row that a node selector matches, and under None for all other rows.
        self._shared: dict[int | None, Reach] = {}

    def local(self, node: str) -> Reach:
        if node not in self.published.shelves:
            return _NOTHING
        if node not in self._local:
            self._local[node] = Reach(self.published.on(node))
        return self._local[node]

    def shared(self, row: int) -> Reach | None:
        """The same object for all the nodes that reach the same devices."""
        if SHARED not in self.published.shelves:
            return None
        self._shared = self._shared or self._find_shared()
        reach = self._shared.get(row) or self._shared[None]
        return reach if reach.published else None

    def nodes_changed(self) -> None:
        self._shared = {}

    def set_slice(self, key: str, given: ResourceSlice | None) -> None:
        if given:
            check_slice(given)
        old = self.slices.pop(key, None)
        self._pools.remove(key)
        if given:
            self.slices[key] = given
            self._pools.put(key, _pool_key(given), given)
        for pool in dict.fromkeys(_pool_key(each) for each in (old, given) if each):
            self._read(pool)

    def set_rule(self, key: str, given: DeviceTaintRule | None) -> None:
        old = self.rules.pop(key, None)
        self._rules_for.remove(key)
        if given:
            self.rules[key] = given
            if given.spec.device_selector and given.spec.taint.effect in BARRING_EFFECTS:
                self._rules_for.put(key, given.spec.device_selector.pool or "", given)
        # A controller keeps writing a rule's status.
        if (old and old.spec) != (given and given.spec):
            self._read_selected([each for each in (old, given) if each])

    def class_changed(self, name: str) -> None:
        selectors = ((rule, rule.spec.device_selector) for rule in self.rules.values())
        self._read_selected([rule for rule, each in selectors if each and each.device_class_name == name])

    def set_features(self, features: Features) -> None:
        self._features = features
        for pool in list(self._of_pool):
            self._read(pool)

    def _read_selected(self, rules: list[DeviceTaintRule]) -> None:
        selectors = [each.spec.device_selector for each in rules if each.spec.device_selector]
        is_exact = all(each.driver and each.pool for each in selectors)
        pools = [f"{each.driver}/{each.pool}" for each in selectors] if is_exact else list(self._of_pool)
        for pool in pools:
            if pool in self._of_pool and any(_selects(each, pool) for each in selectors):
                self._read(pool)

    def _read(self, pool: str) -> None:
        before, slices = self._of_pool.pop(pool, []), list(self._pools.on(pool))
        for index, each in enumerate(before):
            self.published.remove(f"{pool}/{index}")
            for device in each.devices:
                self.devices.pop(device.id, None)
        after = publish(slices, list(self._taints(pool)), self._features)
        if slices:
            self._of_pool[pool] = after
        for index, each in enumerate(after):
            self.published.put(f"{pool}/{index}", each.node, each)
            self.devices.update({device.id: device for device in each.devices})
        for node in {each.node for each in (*before, *after)}:
            self._local.pop(node, None)
            if node == SHARED:
                self._shared = {}
        self.version += 1
        self._on_change(before + after)

    def _taints(self, pool: str) -> Iterator[RuleTaint]:
        rules = {each.key: each for name in ("", pool.partition("/")[2]) for each in self._rules_for.on(name)}
        for key in sorted(rules) if self._features.device_taint_rules else ():
            selector, taint = rules[key].spec.device_selector, rules[key].spec.taint
            if selector and _selects(selector, pool):
                kind = self._classes.get(selector.device_class_name or "")
                if kind or selector.device_class_name is None:
                    where = (*(kind.spec.selectors if kind else ()), *selector.selectors)
                    yield selector.device, DeviceTaint(taint, key, tuple(e.cel.expression for e in where))

    def _find_shared(self) -> dict[int | None, Reach]:
        shared, selected = list(self.published.on(SHARED)), dict[int | None, list[int]]({None: []})
        for index, each in enumerate(shared):
            for row in self._rows_matching(each.selector).tolist() if each.selector else ():
                selected.setdefault(row, []).append(index)
        everywhere = [each for each in shared if each.selector is None]
        reaches = {
            indexes: Reach([*everywhere, *[shared[index] for index in indexes]])
            for indexes in set(map(tuple, selected.values()))
        }
        return {row: reaches[tuple(indexes)] for row, indexes in selected.items()}


def _pool_key(given: ResourceSlice) -> str:
    """A pool's name may have slashes, and a driver's none."""
    return f"{given.spec.driver}/{given.spec.pool.name}"


def _selects(selector: TaintSelector, pool: str) -> bool:
    driver, _, name = pool.partition("/")
    return selector.driver in (None, driver) and selector.pool in (None, name)

"""CEL selectors: each compiled once, and evaluated once for each distinct device."""

import re
from functools import cache, lru_cache
from weakref import WeakKeyDictionary

import cel_expr_python.cel as cel

from berth.framework.plugin import PluginError
from berth.model.base import InputError
from berth.model.devices import Attribute
from berth.plugins.dynamic_resources import cel_functions, cel_values
from berth.plugins.dynamic_resources.cel_rewriting import rewritten
from berth.state.inventory import Traits

_MAX_LENGTH = 10 * 1024
_MAX_UNKNOWN_DOMAINS = 64
_EXTENSIONS = ("bindings", "lists", "optional", "sets", "strings", "two-var-comprehensions")
_MISSING_KEY = re.compile(r'Key not found in map : "(.*)"')

_Domains = dict[str, dict[str, object]]


@cache
def _environment() -> cel.Env:
    config = cel.NewEnvConfigFromYaml("extensions:\n" + "".join(f"- name: {name}\n" for name in _EXTENSIONS))
    return cel.NewEnv(
        config=config, variables={"device": cel.Type.DYN}, functions=cel_functions.declarations()
    )


class Selector:
    def __init__(self, expression: str) -> None:
        self._expression = expression
        #: A verdict, or the text of an error.
        self._results: WeakKeyDictionary[Traits, bool | str] = WeakKeyDictionary()
        self._program: cel.Expression | str = f"longer than the limit of {_MAX_LENGTH} bytes"
        if len(expression.encode()) <= _MAX_LENGTH:
            try:
                # Unchecked, since this library's checker refuses `1 < 1.5`, which Kubernetes allows.
                self._program = _environment().compile(rewritten(expression), disable_check=True)
            except RuntimeError as error:
                self._program = str(error).splitlines()[0]

    def matches(self, device: Traits) -> bool:
        result = self._results.get(device)
        if result is None:
            result = self._results[device] = self._evaluate(device)
        if isinstance(result, str):
            raise PluginError(f"selector {self._expression[:200]!r}: {result}")
        return result

    def _evaluate(self, device: Traits) -> bool | str:
        if isinstance(self._program, str):
            return f"CEL compile error: {self._program}"
        try:
            attributes = _by_domain({name: _value(each) for name, each in device.attributes.items()})
            capacity = _by_domain(
                {name: cel_values.quantity(each.value) for name, each in device.capacity.items()}
            )
            variables = {
                "driver": device.driver,
                "allowMultipleAllocations": device.multiple,
                "attributes": attributes,
                "capacity": capacity,
            }
            while True:
                result = self._program.eval(data={"device": variables})
                if result.type() != cel.Type.ERROR:
                    verdict = result.value()
                    return verdict if isinstance(verdict, bool) else "CEL result is not a bool"
                # An unknown domain is an empty map. If a key is missing even so, it was not a domain.
                missing = _MISSING_KEY.search(result.value())
                if missing is None or (missing[1] in attributes and missing[1] in capacity):
                    return f"CEL runtime error: {f'no such key: {missing[1]}' if missing else result.value()}"
                attributes.setdefault(missing[1], {})
                capacity.setdefault(missing[1], {})
                if len(attributes) > len(device.attributes) + _MAX_UNKNOWN_DOMAINS:
                    return "CEL runtime error: too many unknown domains"
        except (RuntimeError, InputError) as error:
            return f"CEL runtime error: {error}"


compiled = lru_cache(maxsize=1024)(Selector)


def _value(attribute: Attribute) -> object:
    if attribute.version is not None:
        return cel_values.semver(attribute.version)
    if attribute.versions is not None:
        return [cel_values.semver(each) for each in attribute.versions]
    lists = [list(each) for each in (attribute.ints, attribute.bools, attribute.strings) if each is not None]
    singles = [each for each in (attribute.int_, attribute.bool_, attribute.string) if each is not None]
    return next(iter([*singles, *lists]), None)


def _by_domain(values: dict[str, object]) -> _Domains:
    domains: _Domains = {}
    for qualified, value in values.items():
        domain, _, name = qualified.partition("/")
        domains.setdefault(domain, {})[name] = value
    return domains

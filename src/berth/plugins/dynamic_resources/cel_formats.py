"""The named formats that a selector can check a string against. Each gives a list of faults."""

import calendar
import re
from collections.abc import Callable

from berth.model.base import InputError
from berth.plugins.dynamic_resources.cel_network import request_uri

Check = Callable[[str], list[str]]

_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?"
_BASE64 = r"(?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{2}(?:==|[A-Za-z0-9+/]=|[A-Za-z0-9+/]{2})"
_UUID = r"(?i)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}"
_TIME = r"(?:[01][0-9]|2[0-3]):[0-5][0-9]:[0-5][0-9](?:.[0-9]+)?(?:z|[+-][0-9]{2}:[0-9]{2})"


def _matching(pattern: str, fault: str, longest: int | None = None) -> Check:
    def check(text: str) -> list[str]:
        too_long = longest is not None and len(text.encode()) > longest
        faults = {
            f"must be no more than {longest} characters": too_long,
            fault: not re.fullmatch(pattern, text),
        }
        return [each for each, found in faults.items() if found]

    return check


def _as_prefix(check: Check) -> Check:
    """A suffix will follow, so it may end in a dash."""
    return lambda text: check(f"{text[:-2]}a" if len(text) > 1 and text.endswith("-") else text)


_dns1123_label = _matching(_LABEL, "must be a lowercase RFC 1123 label", 63)
_dns1123_subdomain = _matching(rf"{_LABEL}(?:\.{_LABEL})*", "must be a lowercase RFC 1123 subdomain", 253)
_dns1035_label = _matching(rf"(?=[a-z]){_LABEL}", "must be a DNS-1035 label", 63)
_name_part = _matching(_NAME, "name part must consist of alphanumeric characters, '-', '_' or '.'", 63)


def _qualified_name(text: str) -> list[str]:
    prefix, slash, name = text.rpartition("/")
    return (_dns1123_subdomain(prefix) if slash else []) + _name_part(name)


def _uri(text: str) -> list[str]:
    try:
        request_uri(text)
    except InputError as error:
        return [str(error)]
    return []


def _is_date(text: str) -> bool:
    found = re.fullmatch(r"([0-9]{4})-(0[1-9]|1[0-2])-([0-9]{2})", text)
    return found is not None and 1 <= int(found[3]) <= calendar.monthrange(int(found[1]), int(found[2]))[1]


def _datetime(text: str) -> list[str]:
    day, time, *_ = f"{text.lower()}t".split("t")
    return [] if _is_date(day) and re.fullmatch(_TIME, time) else ["invalid datetime"]


FORMATS: dict[str, Check] = {
    "dns1123Label": _dns1123_label,
    "dns1123Subdomain": _dns1123_subdomain,
    "dns1035Label": _dns1035_label,
    "dns1123LabelPrefix": _as_prefix(_dns1123_label),
    "dns1123SubdomainPrefix": _as_prefix(_dns1123_subdomain),
    "dns1035LabelPrefix": _as_prefix(_dns1035_label),
    "qualifiedName": _qualified_name,
    "labelValue": _matching(f"(?:{_NAME})?", "must be a valid label value", 63),
    "uri": _uri,
    "uuid": _matching(_UUID, "does not match the UUID format"),
    "byte": _matching(_BASE64, "invalid base64"),
    "date": lambda text: [] if _is_date(text) else ["invalid date"],
    "datetime": _datetime,
}

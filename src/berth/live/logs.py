"""Structured logs in klog's two formats."""

import json
import logging
import os
import sys
import time
from datetime import datetime
from typing import Literal

Format = Literal["text", "json"]

_logger = logging.getLogger("berth")
_verbosity = 0
# A trouble that stays away for this long has ended.
_QUIET_SECONDS = 300


def configure(log_format: Format, verbosity: int) -> None:
    global _verbosity
    _verbosity = verbosity
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    _logger.setLevel(logging.INFO)


def info(level: int, message: str, **fields: object) -> None:
    """`level` is the `-v` from which the message is shown."""
    if level <= _verbosity:
        _logger.info(message, extra={"fields": fields, "v": level}, stacklevel=2)


def warning(message: str, **fields: object) -> None:
    _logger.warning(message, extra={"fields": fields}, stacklevel=2)


def error(message: str, fault: BaseException | None = None, **fields: object) -> None:
    """A `fault` is logged with its traceback."""
    _logger.error(message, exc_info=fault, extra={"fields": fields}, stacklevel=2)


class Recurring:
    """A trouble that may repeat quickly. It is logged the 1st, 2nd, 4th, 8th... time in a row."""

    def __init__(self, message: str) -> None:
        self._message = message
        self._times = 0
        self._last = 0.0

    def happened(self, **fields: object) -> None:
        before, self._last = self._last, time.monotonic()
        self._times = self._times + 1 if self._last - before < _QUIET_SECONDS else 1
        if self._times.bit_count() == 1:
            _logger.warning(self._message, extra={"fields": fields | {"times": self._times}}, stacklevel=2)

    def ended(self) -> None:
        self._times = 0


class _Formatter(logging.Formatter):
    def fields(self, record: logging.LogRecord) -> dict[str, object]:
        fields: dict[str, object] = getattr(record, "fields", {})
        return fields | {"traceback": self.formatException(record.exc_info)} if record.exc_info else fields


class _Json(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        head = {"ts": record.created * 1000, "caller": f"{record.filename}:{record.lineno}"}
        level = (
            {"v": getattr(record, "v", 0)}
            if record.levelno <= logging.INFO
            else {"level": record.levelname.lower()}
        )
        return json.dumps({**head, "msg": record.getMessage(), **level, **self.fields(record)}, default=str)


class _Text(_Formatter):
    def format(self, record: logging.LogRecord) -> str:
        when = datetime.fromtimestamp(record.created).strftime("%m%d %H:%M:%S.%f")
        head = f"{record.levelname[0]}{when} {os.getpid():7} {record.filename}:{record.lineno}]"
        pairs = [f"{key}={_quoted(value)}" for key, value in self.fields(record).items()]
        return " ".join([head, json.dumps(record.getMessage()), *pairs])


def _quoted(value: object) -> str:
    """Escaped, and indented if it has several lines, so that no value can pass for a log line."""
    if isinstance(value, str) and "\n" in value:
        return "<\n" + "".join(f"\t{json.dumps(line)[1:-1]}\n" for line in value.split("\n")) + " >"
    return json.dumps(value, default=str)

"""Fills the templates. Whatever is put in one is escaped."""

from importlib.resources import files

import jinja2

from berth.explain import wording
from berth.model import words

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("berth.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(words=words, wording=wording)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)


def asset(name: str) -> str:
    return (files("berth.web") / "templates" / name).read_text(encoding="utf-8")

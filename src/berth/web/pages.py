"""Fills the templates. Whatever is put in one is escaped."""

import math

import jinja2

from berth.explain import wording
from berth.model import words
from berth.quota.amounts import roughly

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader("berth.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_templates.globals.update(words=words, wording=wording, roughly=roughly, infinity=math.inf)


def render(template: str, **values: object) -> str:
    return _templates.get_template(template).render(values)

"""Standard output, with colour on a terminal and no markup anywhere."""

from rich.console import Console


def screen() -> Console:
    return Console(highlight=False, markup=False, emoji=False)

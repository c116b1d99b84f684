"""Models as HTML. Jinja escapes every value, so names and levels stay text."""

from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from barocard_scoring.rendering.tables import Printout


def render_template(template_name: str, **variables: Any) -> str:
    """Render a file of the `templates` directory."""
    return _get_environment().get_template(template_name).render(**variables)


def render_fragment(printout: Printout) -> str:
    """Return the printed card as an unstyled `article` element."""
    return render_template("card.html", printout=printout)


def render_styled_fragment(printout: Printout) -> str:
    """Return the printed card with its style sheet, for notebooks."""
    return f"<style>{render_template('card.css')}</style>{render_fragment(printout)}"


def render_page(printout: Printout) -> str:
    """Return the printed card as a self-contained page."""
    return render_template("page.html", printout=printout)


def create_environment(package: str) -> Environment:
    """Return an environment for the templates of `package`. It escapes every value."""
    return Environment(
        loader=PackageLoader(package),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )


@cache
def _get_environment() -> Environment:
    return create_environment("barocard_scoring.rendering")

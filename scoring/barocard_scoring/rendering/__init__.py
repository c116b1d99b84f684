"""Tables and printed models as text, Markdown and HTML. It depends on no model class."""

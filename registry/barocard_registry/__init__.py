"""Numbered, immutable versions of models, and the aliases that point at them."""

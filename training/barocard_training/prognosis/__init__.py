"""Pocket scores with a table of risks: for the time to an event, and for ordered classes."""

"""Workbooks. Each format has one module, which yields typed cells to the shared `reader`."""

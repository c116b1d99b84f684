"""Results as tables, sentences and JSON. Nothing here computes a statistic."""

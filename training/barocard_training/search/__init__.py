"""The search for a few rules that every scorecard method shares, and its tuning."""

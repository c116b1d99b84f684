"""The encrypted log of served predictions: its format, its writer and its readers."""

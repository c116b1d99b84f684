"""The one scoring function, and the predictions that every interface encodes."""

"""RegScore: a scorecard for a numeric target, by k-sparse ridge regression on rules."""

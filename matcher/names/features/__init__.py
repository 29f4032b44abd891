"""A pair of names becomes a feature vector. No weights are applied here."""

"""Scoring models on a set of photos, beside fixed transforms of known latent size."""

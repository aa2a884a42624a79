"""Fitting a solid: signed distances near its surface."""

"""Sampled signals as compact continuous functions made of waves."""

__version__ = "0.1.0"

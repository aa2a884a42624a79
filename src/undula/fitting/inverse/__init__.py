"""Recovering a signal from indirect measurements."""

"""Fitting a cosine series: its layout, its step sizes, and its corrections."""

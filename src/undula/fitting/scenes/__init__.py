"""Fitting a radiance field to posed photographs."""

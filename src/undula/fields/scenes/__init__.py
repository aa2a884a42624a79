"""Radiance fields: an octree of small FKANs, and the views that cameras have of it."""

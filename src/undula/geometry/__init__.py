"""Meshes, occupancy grids and rays.

*Cells* are the samples of a shape's grid, and *distances* are signed, in cells, and positive
inside. Only the functions that use trimesh and libigl import them, so other signals never do.
"""

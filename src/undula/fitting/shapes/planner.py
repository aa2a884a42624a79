"""The planner for a shape."""

from undula.fitting.shapes.tiled import ShapeFit as ShapeFit

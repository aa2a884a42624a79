"""A page that shows a field in a browser, with no network.

Python decodes the field into tables and weights, and describes them in JSON. The page's scripts
and shaders evaluate the function from those, for whatever is on the screen.
"""

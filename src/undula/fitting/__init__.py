"""From a signal and a goal to a field."""

"""The `.und` file."""

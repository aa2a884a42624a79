"""A fitted signal as a function."""

"""One reader and writer for each kind of file."""

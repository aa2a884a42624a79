"""A signal as a series of local cosines, coded in chunks that decode apart."""

"""One tile's FKAN on the CPU, fused with Numba. `undula.nn.reference` is its PyTorch twin."""

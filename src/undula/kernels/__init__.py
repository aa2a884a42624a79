"""One tile's FKAN on the CPU, fused with Numba. `undula.kernels.reference` is its PyTorch twin."""

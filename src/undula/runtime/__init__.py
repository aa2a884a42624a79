"""Where PyTorch work runs: devices, threads and processes."""

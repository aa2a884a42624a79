"""The parts of the model, as plain PyTorch modules: no training and no files."""

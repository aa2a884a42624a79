"""Training: images, optimisers, checkpoints and the loop that joins them."""

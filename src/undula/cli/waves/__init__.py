"""Train, use and study a Hidden Waves autoencoder."""

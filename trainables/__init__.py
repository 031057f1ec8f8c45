"""Algorithms, models, the loop and run records. Importing this package does not import torch."""

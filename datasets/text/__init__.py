"""Texts to classify: reading them, and turning them into tokens."""

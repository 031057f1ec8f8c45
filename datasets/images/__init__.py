"""Datasets of image files: decoding and caching them, and finding them in folders or lists."""

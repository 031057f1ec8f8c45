"""`shiftsweep list` and `shiftsweep clean`: what takes disk space, and freeing it."""

"""A finished run's model, built again from the results folder."""

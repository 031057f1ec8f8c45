"""New examples without labels, read as a finished run read its own."""

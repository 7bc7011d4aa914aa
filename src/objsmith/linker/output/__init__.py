"""Writing the image."""

"""The stages of a link. Each is straight-line code over passes."""

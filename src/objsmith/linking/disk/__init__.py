"""A link's files: noticing that an input has changed, mapping inputs, and replacing the output."""

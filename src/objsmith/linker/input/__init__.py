"""Finding, reading and validating what a link takes in."""

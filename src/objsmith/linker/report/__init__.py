"""What a link tells its user: errors, warnings and reports."""

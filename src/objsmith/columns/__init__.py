"""Named array idioms. Each is tested against a plain loop."""

"""`objsmith dump`: gather facts about ELF files, then show them as text or JSON."""

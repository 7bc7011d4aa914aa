"""Read machine code: decode it, check its references, and follow its stack."""

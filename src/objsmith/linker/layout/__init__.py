"""Addresses: of sections, segments, thunks and symbols."""

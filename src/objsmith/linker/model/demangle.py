"""Moved to `linking.spelling`."""

from objsmith.linking.spelling import demangle as demangle

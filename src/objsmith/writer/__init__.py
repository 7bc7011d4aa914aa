"""Writing relocatable objects: calls fill a `Draft`, which `finish` turns into an `ObjectFile`."""

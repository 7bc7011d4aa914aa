"""Windows file formats: COFF objects, PE images, import libraries and .def files."""

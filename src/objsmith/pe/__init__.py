"""The PE linker: from COFF objects to Windows programs and DLLs. `pipeline.py` lists its passes."""

"""Unwind data for Windows x86-64 (structured exception handling): `.pdata` and `.xdata`, written and read."""

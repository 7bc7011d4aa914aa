"""The options and tables that the phases of a link hand on."""

"""Link a shared object in memory, have the system load it, and own its lifetime."""

"""Many chains of one kernel: compiled in blocks, run on threads."""

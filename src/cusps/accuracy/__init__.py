"""How far ULA is from its target: which theorem holds, and errors measured by coupled chains."""

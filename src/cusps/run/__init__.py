"""The driver: how long to run, the verdict, and the result."""

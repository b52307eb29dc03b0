"""From a table to a target, and from draws to answers."""

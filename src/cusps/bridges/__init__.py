"""Users' functions and other libraries' models, turned into parts of a target."""

"""Tables, pictures and formulas in; saved fits in and out."""

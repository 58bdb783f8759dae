"""Events and their index in SQLite, bodies in packs."""

"""The database file: its tables, its codec and its migrations."""

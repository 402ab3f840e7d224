"""The SQLite database in the state folder: its tables, its migrations, and backups."""

"""Alembic runs this file. The caller hands it a connection, in a transaction that the caller ends."""

from alembic import context

context.configure(connection=context.config.attributes["connection"], transactional_ddl=True)
context.run_migrations()

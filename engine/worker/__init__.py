"""The process that runs one engine behind sockets."""

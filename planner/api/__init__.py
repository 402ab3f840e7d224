"""The plain types that the REST API sends. The console and the client import them, so they import nothing heavy."""

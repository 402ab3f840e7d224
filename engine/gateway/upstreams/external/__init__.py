"""Workers that another engine runs, such as vLLM or llama-server."""

"""Workers that Setpoint does not run: llama.cpp, vLLM and SGLang by URL. The gateway's process speaks for them."""

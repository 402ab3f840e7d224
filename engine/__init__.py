"""How tokens are served: gateway, scheduler, KV cache, transfer, models and kernels."""

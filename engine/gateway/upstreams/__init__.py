"""The workers behind the gateway, and the choice among them."""

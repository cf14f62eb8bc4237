"""Re-Mix: the reference, signal, the proxy and the report."""

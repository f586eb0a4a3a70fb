"""The methods that HybridCBM is compared with. `registry.py` lists them."""

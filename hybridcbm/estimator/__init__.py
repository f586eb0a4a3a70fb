"""The public `HybridCBM`: what it holds, how it answers, and how it is changed."""

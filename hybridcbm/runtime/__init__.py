"""How long work runs: devices, processes, progress, and the resumable training loop."""

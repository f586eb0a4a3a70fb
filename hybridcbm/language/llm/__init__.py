"""Language models behind one interface: on an OpenAI-compatible server, or on this machine."""

"""Why a picture got its class, and where in it the evidence lies."""

"""The paper's tables and figures. Each experiment takes a `Plan` and gives a `Report`."""

"""The paper's measures of interpretability, and the judges that two of them need."""

"""What one does with a trained model: evaluate, edit, teach, sort, audit, report and share."""

"""From what a user has (pictures, class names, phrases, or only some) to training data."""

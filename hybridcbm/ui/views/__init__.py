"""The HTML of the page. Class names and phrases are users' text, and are always escaped."""

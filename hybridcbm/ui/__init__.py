"""The app. Only this package imports Gradio."""

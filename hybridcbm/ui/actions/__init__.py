"""What a visitor can do. Each action takes a `Visit`, and none knows of Gradio."""

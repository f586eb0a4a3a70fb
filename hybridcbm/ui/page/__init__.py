"""The page, made of Gradio's components. One module a place, and the parts that they share."""

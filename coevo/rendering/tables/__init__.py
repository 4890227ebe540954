"""Tables formatted as text, Markdown, HTML or LaTeX."""

"""Text to terms, expressions and rule classes."""

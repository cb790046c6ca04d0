"""The Python functions, by topic. Each checks its arguments, and hands them to the layers below."""

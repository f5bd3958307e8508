# Your own environment. Any other env.<key> is passed to it as an argument.
name: custom
id: null  # your environment: a gymnasium id, package.module:Class or path/to/file.py:Class

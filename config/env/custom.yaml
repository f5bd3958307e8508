# Your own environment. Any other env.<key> is passed to it as an argument.
name: custom
id: null

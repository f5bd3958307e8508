name: custom
id: null

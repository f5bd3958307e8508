"""Tasks, their problems, the sources that play them, and the buffer that holds the groups."""

"""Where the user's blocking code runs, so that a call that waits holds up only its own episode."""

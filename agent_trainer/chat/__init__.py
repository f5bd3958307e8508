"""From messages to the token ids of a prompt. No other package builds one."""

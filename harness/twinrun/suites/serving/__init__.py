"""Short checks of what production asks: chat, tools, schemas, streams, sampling, long prompts, images."""

"""A model's own configuration, tokenizer and preprocessors, which turn text, audio and images into its inputs."""

"""Text from language and vision-language models."""

"""The fastest or smallest form of a model that keeps within an accuracy budget."""

"""Input values for a model: from files of arrays or images, or seeded."""

"""The .tglass artefact: compiled programs, beside a portable form of their model."""

"""The GPU back end. It writes each kernel as Triton source."""

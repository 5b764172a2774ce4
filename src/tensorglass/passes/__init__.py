"""Target-independent rewrites, the driver that applies them, and the pipeline that orders them."""

"""The CPU back end: kernels in LLVM's language, linked into one image."""

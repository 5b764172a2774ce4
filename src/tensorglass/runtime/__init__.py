"""Runs compiled programs. It needs neither LLVM nor a model reader, which keeps a warm start short."""

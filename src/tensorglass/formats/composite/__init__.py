"""Operations that several formats share, built from the IR's few ops."""

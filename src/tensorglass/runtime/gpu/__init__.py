"""Runs programs on a GPU. All but the driver is the same for a card and for the emulated GPU."""

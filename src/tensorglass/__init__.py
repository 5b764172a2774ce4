"""An inference compiler that you can see through."""

"""Statistics of a run, or of anyone's table of scores. Returns DataFrames, prints nothing and needs no torch."""

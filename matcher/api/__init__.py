"""The Python interface. It validates arguments, calls the pipeline and builds DataFrames."""

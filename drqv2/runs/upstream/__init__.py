"""Reading and writing the files of the authors' program, without its code."""

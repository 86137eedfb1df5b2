"""Moving and deleting loaded files, by the rules C1 to C11 of docs/cleaning.md."""

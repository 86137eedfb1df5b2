"""The `tidyload` command. It imports the library, and the library never imports it."""

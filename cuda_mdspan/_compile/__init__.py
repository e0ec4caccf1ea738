"""What happens once: finding headers, compiling, asking the compiler, and caching what it said."""

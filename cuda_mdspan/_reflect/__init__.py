"""Asking the compiler: ELF files, type names, signatures and template inference."""

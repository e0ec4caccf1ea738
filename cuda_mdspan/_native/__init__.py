"""The launch path. An argument travels through `launch`, `call`, `producers`, `pack_array` and `gpu`."""

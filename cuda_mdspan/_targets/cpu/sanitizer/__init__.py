"""The sanitizer, which watches every access of a launch. Its C++ half is under `detail/cpu/sanitizer`."""

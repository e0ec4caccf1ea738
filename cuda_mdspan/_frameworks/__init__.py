"""What belongs to one array library: results and traced calls. `import cuda_mdspan` loads no library."""

"""Speed and memory targets, each measured as a ratio beside a peer in one run. See docs/performance.md."""

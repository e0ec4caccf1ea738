// The runtime's headers include this, and its wheel lacks it. keywords.cuh defines what they need.

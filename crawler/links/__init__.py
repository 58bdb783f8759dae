"""Which URLs a source holds by following links: its scope, the graph, and the sweep."""

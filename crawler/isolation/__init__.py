"""Running parsers in child processes, so that a crash or a hang costs only one document."""

"""Find, follow and decode agents' logs. Only an agent's own package knows its name, folders, rows and liveness."""

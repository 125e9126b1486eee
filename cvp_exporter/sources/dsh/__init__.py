"""Find, watch, unframe and decode dsh's logs. The only code that knows their format."""

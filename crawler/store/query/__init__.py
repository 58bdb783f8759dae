"""Reading a store, beside a writer or without one."""

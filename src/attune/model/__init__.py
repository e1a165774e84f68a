"""Types and rules, with no I/O. Light to import, since every command needs some of it."""

"""The database. All SQL is here, as functions of a connection; `database.Database` runs them."""

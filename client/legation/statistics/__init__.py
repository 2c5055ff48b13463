"""`fed.table()`: questions about the sites' tables, and their answers as pandas tables."""

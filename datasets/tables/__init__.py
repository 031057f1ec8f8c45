"""Tables: reading CSV and parquet files, the roles of their columns, and encoding their features."""

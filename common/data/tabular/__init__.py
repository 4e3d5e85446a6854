"""Reading tables: CSV, xlsx, Parquet and DataFrames."""

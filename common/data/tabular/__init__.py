"""Reading tables: text, workbooks, Parquet, the files of SPSS, Stata and SAS, and DataFrames.

table_files.py turns a file of any of these kinds into a `Sheet`, and tables.py turns a sheet into
examples. columns.py chooses a study's columns, and encoding.py makes a site's inputs of them.
numbers.py and categories.py read the cells, and anomalies.py compares a column with the study's.
text.py makes inputs of a text column, and targets.py reads the target columns.
"""

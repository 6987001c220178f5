"""From files and frames to pandas tables. `table.read_table` is the entry point.

A reader for each format (`delimited`, `workbook`, `parquet`, `hdf5`, `stata_spss_sas`, `r_files`)
takes a `ReadRequest` and returns a `RawTable`. Libraries do the parsing. What is written here is
what they leave open, or would get wrong without a word: where the table starts, which cells are
missing values, value labels, and identifiers that are too long for floating point.
"""

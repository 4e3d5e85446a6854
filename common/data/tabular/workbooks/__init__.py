"""Reading spreadsheets, whose layout may show something other than their cells hold.

xlsx.py and xls.py each open a format as `Worksheet`s, which reading.py turns into a sheet.
"""

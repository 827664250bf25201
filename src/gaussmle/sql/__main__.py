from gaussmle.sql.macros import generate_sql_file

print(generate_sql_file(), end="")

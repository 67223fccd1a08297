version: "2"
sql:
  - engine: postgresql
    schema: schema.sql
    queries: query.sql
    gen:
      go:
        package: sqlcstd
        out: sqlcstd
        emit_prepared_queries: true
  - engine: postgresql
    schema: schema.sql
    queries: [query.sql, batch.sql]
    gen:
      go:
        package: sqlcpgx
        out: sqlcpgx
        sql_package: pgx/v5

-- For each table of tenants' rows that the owner can read, the query that says which
-- of them no tenant reaches, as rowProbe. It reads a sample, and an index if there is one.
WITH RECURSIVE
bases (id, base) AS (
	SELECT oid, oid FROM pg_type WHERE oid = ANY ('{int2,int4,int8,uuid}'::regtype[])
	UNION SELECT t.oid, base FROM pg_type t JOIN bases ON t.typbasetype = id
),
columns AS (
	SELECT r.*, t.name AS tenant, a.attnotnull, CASE WHEN b.base = 'uuid'::regtype THEN 'uuid' WHEN b.base IS NOT NULL THEN 'integer' ELSE 'text' END AS form,
		(r.id, t.number) IN (SELECT indrelid, indkey[0] FROM pg_index JOIN pg_class x ON x.oid = indexrelid
			WHERE indisvalid AND indpred IS NULL AND x.relam = (SELECT oid FROM pg_am WHERE amname = 'btree')) AS indexed
	FROM relations r JOIN tenant_columns t USING (id)
	JOIN pg_attribute a ON a.attrelid = r.id AND a.attnum = t.number
	LEFT JOIN bases b ON b.id = a.atttypid
	WHERE r.enabled AND NOT r.gates AND NOT r.shared AND r.id = r.root
),
usual AS (SELECT mode() WITHIN GROUP (ORDER BY form) FILTER (WHERE form <> 'text') AS typed FROM columns)
SELECT name, quote_ident(tenant), comment, format($probe$
	WITH sample AS (SELECT DISTINCT tenant::text COLLATE "default" AS v FROM (SELECT %1$s FROM %2$s LIMIT 50000) first (tenant))
	SELECT concat_ws('; ',
		CASE WHEN EXISTS (SELECT FROM sample WHERE v IS NULL) %3$s THEN 'is NULL' END,
		CASE WHEN EXISTS (SELECT FROM sample WHERE v = '') %4$s THEN 'is empty' END,
		CASE WHEN EXISTS (SELECT FROM sample WHERE v ~ '^\s|\s$|[[:cntrl:]]') THEN 'is padded, or has a control character' END,
		CASE WHEN (SELECT count(DISTINCT lower(v)) < count(v) FROM sample) THEN 'differs from that of other rows only in case' END,
		CASE WHEN EXISTS (SELECT FROM sample WHERE v ~* '^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$' AND v <> lower(v)) THEN 'is a uuid in upper case' END,
		CASE WHEN EXISTS (SELECT FROM sample WHERE %5$s) THEN %6$L END)$probe$,
	-- A collation that ignores case would merge the spellings.
	format('%I::text COLLATE "C"', tenant), name,
	CASE WHEN indexed AND NOT attnotnull THEN format('OR (SELECT %I IS NULL FROM %s ORDER BY %1$I DESC LIMIT 1)', tenant, name) END,
	CASE WHEN indexed AND form = 'text' THEN format('OR (SELECT %I::text = '''' FROM %s ORDER BY %1$I LIMIT 1)', tenant, name) END,
	CASE
		WHEN form NOT IN ('text', typed) THEN 'v IS NOT NULL'
		WHEN form = 'text' AND typed = 'integer' THEN $$v ~ '^[+0][0-9]+$'$$
		ELSE 'false'
	END,
	format('cannot equal the %s that other tables have as their tenant', typed))
FROM columns, usual
WHERE (form = 'text' OR form <> typed OR NOT attnotnull) AND has_table_privilege(id, 'SELECT') AND has_schema_privilege(relnamespace, 'USAGE')
ORDER BY 1

WITH keys AS (
	SELECT r.name AS table_name, t.name AS tenant, i.indisexclusion AND NOT i.indisunique AS excludes, x.oid AS index, x.relname, k.oid AS key, k.conname,
		pg_get_constraintdef(k.oid) AS definition, am.amname,
		substr(pg_get_indexdef(x.oid), 1 + length(format('CREATE UNIQUE INDEX %I ON %s%s USING %I (',
			x.relname, CASE WHEN x.relkind = 'I' THEN 'ONLY ' END, r.name, am.amname))) AS index_rest,
		x.oid IN (SELECT conindid FROM pg_constraint WHERE contype = 'f') AS referenced, i.indisprimary AND r.kind = 'r' AS plain_primary,
		-- An index that already is the key with the tenant.
		(SELECT min(u.indexrelid) FROM pg_index u, LATERAL (SELECT (u.indkey::int2[])[0:u.indnkeyatts - 1]) theirs (columns)
			WHERE u.indrelid = r.id AND i.indisunique AND u.indisunique AND u.indisvalid
				AND theirs.columns @> (t.number || key.columns) AND theirs.columns <@ (t.number || key.columns)
				AND pg_get_expr(u.indexprs, r.id) IS NOT DISTINCT FROM pg_get_expr(i.indexprs, r.id)
				AND pg_get_expr(u.indpred, r.id) IS NOT DISTINCT FROM pg_get_expr(i.indpred, r.id)) AS twin,
		(SELECT min(statement) FROM plain_indexes p
			WHERE p.id = r.id AND i.indisunique AND i.indpred IS NULL AND p.columns = t.number || key.columns[:]) AS repeated,
		-- A value that no user chooses collides only if the application lets one be chosen.
		EXISTS (
			SELECT FROM pg_attribute a
			WHERE a.attrelid = r.id AND a.attnum = ANY (key.columns) AND (a.attidentity <> '' OR a.atttypid = 'uuid'::regtype
				OR (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE adrelid = r.id AND adnum = a.attnum) ~ 'nextval\(|uuid\w*\(')
		) AS generated
	FROM relations r
	JOIN (TABLE tenant_columns UNION ALL TABLE parent_links) t USING (id)
	JOIN pg_index i ON i.indrelid = r.id AND (i.indisunique OR i.indisexclusion)
	JOIN pg_class x ON x.oid = i.indexrelid AND NOT x.relispartition
	JOIN pg_am am ON am.oid = x.relam
	LEFT JOIN pg_constraint k ON k.conindid = x.oid AND k.contype IN ('p', 'u', 'x')
	-- Without the columns of INCLUDE, which take no part in the comparison.
	CROSS JOIN LATERAL (SELECT (i.indkey::int2[])[0:i.indnkeyatts - 1]) key (columns)
	WHERE r.id IN (SELECT id FROM writable) AND NOT r.shared AND NOT r.gates AND NOT (t.number = ANY (key.columns)
		AND coalesce((SELECT oprname = '=' FROM pg_operator WHERE oid = k.conexclop[array_position(key.columns, t.number)]), true))
)
SELECT excludes OR NOT generated, format('%I ON %s', relname, table_name),
	CASE
		WHEN generated AND NOT excludes THEN 'it lacks the tenant; its values look generated, but a caller who may choose one learns whether another tenant has it'
		ELSE 'it lacks the tenant, so one tenant''s value blocks another''s, and the refusal reveals that it exists'
	END,
	NULL, ARRAY[[
		concat(format('Make it hold only within each %I. Two tenants can then have one value, which is wrong for an address, slug, token or domain ', tenant),
			'that finds a tenant or a login. Every ON CONFLICT on it fails until it names the new columns, and the table is locked meanwhile.',
			CASE WHEN referenced THEN ' Foreign keys use it, so decide on those first, and run doctor again.' END),
		CASE
			WHEN referenced THEN NULL
			WHEN twin IS NOT NULL AND key IS NULL THEN format('DROP INDEX %s;', index::regclass)
			WHEN twin IS NOT NULL THEN format('ALTER TABLE %s DROP CONSTRAINT %I%s;', table_name, conname, (
				SELECT format(', ADD CONSTRAINT %I PRIMARY KEY USING INDEX %I', conname, x.relname) FROM pg_class x
				WHERE x.oid = twin AND plain_primary AND x.oid NOT IN (SELECT conindid FROM pg_constraint WHERE contype <> 'f')))
			WHEN key IS NULL THEN format('BEGIN; DROP INDEX %s; CREATE UNIQUE INDEX %I ON %s USING %I (%I, %s; COMMIT;',
				index::regclass, relname, table_name, amname, tenant, index_rest)
			ELSE CASE WHEN amname = 'gist' THEN E'CREATE EXTENSION IF NOT EXISTS btree_gist;\n' ELSE '' END ||
				format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I %s;', table_name, conname,
					overlay(definition PLACING format('(%I%s, ', tenant, CASE WHEN excludes THEN ' WITH =' END) FROM strpos(definition, '(') FOR 1))
		END || CASE WHEN twin IS NULL THEN coalesce(repeated, '') ELSE '' END]],
	CASE WHEN key IS NULL THEN 'INDEX ' || index::regclass ELSE format('CONSTRAINT %I ON %s', conname, table_name) END,
	coalesce(obj_description(key, 'pg_constraint'), obj_description(index, 'pg_class'))
FROM keys ORDER BY 2

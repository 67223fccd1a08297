WITH
actions (letter, words) AS (VALUES ('r', 'RESTRICT'), ('c', 'CASCADE'), ('n', 'SET NULL'), ('d', 'SET DEFAULT')),
links AS (
	SELECT k.*, child.name AS child, parent.name AS parent, (SELECT relname FROM pg_class WHERE oid = parent.id) AS parent_relname, ct.name AS child_tenant, pt.name AS parent_tenant,
		(SELECT string_agg(quote_ident(attname), ', ' ORDER BY array_position(k.conkey, attnum))
			FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)) AS child_columns,
		(SELECT string_agg(quote_ident(attname), ', ' ORDER BY array_position(k.confkey, attnum))
			FROM pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)) AS parent_columns,
		EXISTS (SELECT FROM pg_index u, LATERAL (SELECT (u.indkey::int2[])[0:u.indnkeyatts - 1]) key (columns)
			WHERE u.indrelid = k.confrelid AND u.indisunique AND u.indimmediate AND u.indisvalid AND u.indpred IS NULL
				AND key.columns @> (pt.number || k.confkey) AND key.columns <@ (pt.number || k.confkey)) AS has_key,
		(SELECT min(statement) FROM plain_indexes x WHERE x.id = k.confrelid AND x.columns = pt.number || k.confkey) AS repeated,
		CASE WHEN k.condeferred THEN ' DEFERRABLE INITIALLY DEFERRED' WHEN k.condeferrable THEN ' DEFERRABLE' END AS timing,
		k.confdeltype NOT IN ('a', 'r') AND 'DELETE' = ANY (d.privileges) OR k.confupdtype NOT IN ('a', 'r') AND 'UPDATE' = ANY (d.privileges) AS cascades
	FROM pg_constraint k
	JOIN relations child ON child.id = k.conrelid
	JOIN relations parent ON parent.id = k.confrelid
	LEFT JOIN tenant_columns ct ON ct.id = child.id AND NOT child.shared
	LEFT JOIN tenant_columns pt ON pt.id = parent.id AND NOT parent.shared
	LEFT JOIN direct d ON d.id = parent.id
	WHERE k.contype = 'f' AND k.conparentid = 0 AND NOT child.gates
		AND (k.conrelid, k.conkey) NOT IN (SELECT id, ARRAY[number] FROM parent_links)
		AND NOT coalesce(array_position(k.conkey, ct.number) = array_position(k.confkey, pt.number), false)
)
SELECT child_tenant IS NOT NULL, format('%I ON %s', conname, child),
	CASE
		WHEN parent_tenant IS NULL THEN format('every tenant may change %s, and the change cascades to the rows of all others', parent)
		WHEN child_tenant IS NULL THEN format('its check ignores policies, so it tells any tenant which rows of %s exist', parent)
		ELSE format('it lacks the tenant, so a row can point at another tenant''s row of %s', parent)
			|| CASE WHEN cascades THEN ', whose changes then cascade across tenants' ELSE ', and keep it from being deleted' END
	END,
	NULL, ARRAY[CASE
		WHEN parent_tenant IS NULL THEN ARRAY[
			format('Stop the cascade. Changing a row of %s then fails while any row refers to it, in your own code too.', parent),
			format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I FOREIGN KEY (%s) REFERENCES %s (%s)%s;',
				child, conname, child_columns, parent, parent_columns, timing)]
		WHEN child_tenant IS NULL THEN ARRAY[
			format('Protect %s as "Child tables without a tenant column" in docs/tenants.md shows. Each tenant then reaches only its own rows.', child), NULL]
		ELSE ARRAY[
			'Add the tenant to it. References across tenants are then refused, a row without a tenant is not checked, '
				'and both tables are locked while every row is read.',
			concat(
				-- Foreign keys to the same columns arrive at the same name, and so share one index.
				CASE WHEN NOT has_key THEN format(E'CREATE UNIQUE INDEX IF NOT EXISTS %I ON %s (%I, %s);\n',
					'tenant_' || left(md5(parent || parent_columns), 8) || '_' || parent_relname, parent, parent_tenant, parent_columns) END,
				format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I FOREIGN KEY (%I, %s) REFERENCES %s (%I, %s)',
					child, conname, child_tenant, child_columns, parent, parent_tenant, parent_columns),
				' ON UPDATE ' || on_update.words, ' ON DELETE ' || on_delete.words,
				-- The tenant must keep its value.
				CASE WHEN confdeltype IN ('n', 'd') THEN format(' (%s)', child_columns) END, timing, ';', CASE WHEN NOT has_key THEN repeated END)]
	END],
	format('CONSTRAINT %I ON %s', conname, child), obj_description(links.oid, 'pg_constraint')
FROM links
LEFT JOIN actions on_update ON on_update.letter = confupdtype::text
LEFT JOIN actions on_delete ON on_delete.letter = confdeltype::text
WHERE parent_tenant IS NOT NULL AND conrelid IN (SELECT id FROM writable) OR child_tenant IS NOT NULL AND cascades
ORDER BY 2

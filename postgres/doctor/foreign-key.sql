WITH
actions (letter, words) AS (VALUES ('r', 'RESTRICT'), ('c', 'CASCADE'), ('n', 'SET NULL'), ('d', 'SET DEFAULT')),
links AS (
	SELECT k.*, child.name AS child, parent.name AS parent, ct.name AS child_tenant, pt.name AS parent_tenant,
		(SELECT string_agg(quote_ident(attname), ', ' ORDER BY array_position(k.conkey, attnum))
			FROM pg_attribute WHERE attrelid = k.conrelid AND attnum = ANY (k.conkey)) AS child_columns,
		(SELECT string_agg(quote_ident(attname), ', ' ORDER BY array_position(k.confkey, attnum))
			FROM pg_attribute WHERE attrelid = k.confrelid AND attnum = ANY (k.confkey)) AS parent_columns,
		EXISTS (SELECT FROM pg_constraint u WHERE u.conrelid = k.confrelid AND u.contype IN ('p', 'u') AND NOT u.condeferrable
			AND u.conkey @> (pt.number || k.confkey) AND u.conkey <@ (pt.number || k.confkey)) AS has_key,
		CASE WHEN k.condeferred THEN ' DEFERRABLE INITIALLY DEFERRED' WHEN k.condeferrable THEN ' DEFERRABLE' END AS timing,
		k.confdeltype NOT IN ('a', 'r') AND 'DELETE' = ANY (d.privileges) OR k.confupdtype NOT IN ('a', 'r') AND 'UPDATE' = ANY (d.privileges) AS cascades
	FROM pg_constraint k
	JOIN relations child ON child.id = k.conrelid
	JOIN relations parent ON parent.id = k.confrelid
	LEFT JOIN tenant_columns ct ON ct.id = child.id AND NOT child.shared
	LEFT JOIN tenant_columns pt ON pt.id = parent.id AND NOT parent.shared
	LEFT JOIN direct d ON d.id = parent.id
	WHERE k.contype = 'f' AND k.conparentid = 0 AND NOT child.gates
		AND NOT coalesce(array_position(k.conkey, ct.number) = array_position(k.confkey, pt.number), false)
)
SELECT child_tenant IS NOT NULL, format('%I ON %s', conname, child),
	CASE
		WHEN parent_tenant IS NULL THEN format('every tenant may change %s, and the change cascades to the rows of all others', parent)
		WHEN child_tenant IS NULL THEN format('its check ignores policies, so it tells any tenant which rows of %s exist', parent)
		ELSE format('it lacks the tenant, so a row can point at another tenant''s row of %s', parent)
			|| CASE WHEN cascades THEN ', whose changes then cascade across tenants' ELSE ', and keep it from being deleted' END
	END,
	CASE
		WHEN parent_tenant IS NULL THEN format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I FOREIGN KEY (%s) REFERENCES %s (%s)%s;',
			child, conname, child_columns, parent, parent_columns, timing)
		WHEN child_tenant IS NULL THEN ''
		ELSE concat(
			CASE WHEN NOT has_key THEN format(E'ALTER TABLE %s ADD UNIQUE (%I, %s);\n', parent, parent_tenant, parent_columns) END,
			format('ALTER TABLE %s DROP CONSTRAINT %I, ADD CONSTRAINT %2$I FOREIGN KEY (%I, %s) REFERENCES %s (%I, %s)',
				child, conname, child_tenant, child_columns, parent, parent_tenant, parent_columns),
			' ON UPDATE ' || on_update.words, ' ON DELETE ' || on_delete.words,
			-- The tenant must keep its value.
			CASE WHEN confdeltype IN ('n', 'd') THEN format(' (%s)', child_columns) END, timing, ';')
	END,
	format('CONSTRAINT %I ON %s', conname, child), obj_description(links.oid, 'pg_constraint')
FROM links
LEFT JOIN actions on_update ON on_update.letter = confupdtype::text
LEFT JOIN actions on_delete ON on_delete.letter = confdeltype::text
WHERE parent_tenant IS NOT NULL AND conrelid IN (SELECT id FROM writable) OR child_tenant IS NOT NULL AND cascades
ORDER BY 2

-- Under a policy, a condition is an index key only if all its functions are leakproof.
-- The first column beside the tenant decides whether the index narrows a search.
SELECT false, format('%I ON %s', x.relname, r.name),
	'its operators or expressions are not leakproof, so under the policy a query cannot search it, and may read all of its tenant''s rows',
	NULL, ARRAY[['Search a stored column, or through a function, as "Indexes that a policy keeps from being used" in docs/tenants.md shows. The queries change.', NULL]],
	'INDEX ' || x.oid::regclass, obj_description(x.oid, 'pg_class')
FROM relations r
JOIN (TABLE tenant_columns UNION ALL TABLE parent_links) t USING (id)
JOIN pg_index i ON i.indrelid = r.id AND i.indisvalid AND NOT i.indisexclusion
JOIN pg_class x ON x.oid = i.indexrelid AND NOT x.relispartition
CROSS JOIN LATERAL (SELECT CASE WHEN i.indkey[0] = t.number THEN 1 ELSE 0 END) searched (place)
WHERE r.enabled AND NOT r.gates AND NOT r.shared AND r.id IN (SELECT id FROM direct) AND place < i.indnkeyatts AND (
	NOT EXISTS (
		SELECT FROM pg_opclass c JOIN pg_amop a ON a.amopfamily = c.opcfamily
		JOIN pg_operator o ON o.oid = a.amopopr JOIN pg_proc f ON f.oid = o.oprcode
		WHERE c.oid = i.indclass[place] AND f.proleakproof
			-- Trigram classes also have the plain =, which is not what they are made for.
			AND x.relam IN (SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash', 'brin', 'spgist')))
	OR i.indkey[place] = 0 AND EXISTS (
		SELECT FROM regexp_matches(i.indexprs::text, 'funcid (\d+)', 'g') m JOIN pg_proc f ON f.oid = m[1]::oid WHERE NOT f.proleakproof))
ORDER BY 2

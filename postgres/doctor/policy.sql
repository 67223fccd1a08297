-- The policies that apply to the restricted role, as policyRow. The gate's comes
-- first for each table, since the first decides which column is the tenant.
SELECT r.id, format('%I ON %s', p.polname, r.name), p.polcmd::text, p.polpermissive, p.polroles::bigint[],
	coalesce(pg_get_expr(p.polqual, r.id), ''), coalesce(pg_get_expr(p.polwithcheck, r.id), ''),
	obj_description(p.oid, 'pg_policy'), r.id IN (SELECT id FROM direct) AND NOT r.shared,
	(SELECT quote_ident(schema) FROM given), coalesce(g.statement, ''), p.polname IN ('writegate_tenant', 'writegate_owner'),
	r.name, r.comment, r.enabled, coalesce(d.privileges, '{}'),
	EXISTS (SELECT FROM unnest(p.polroles) bound WHERE CASE bound WHEN 0 THEN true ELSE pg_has_role(bound, 'USAGE') END),
	coalesce(l.links, '[]')
FROM pg_policy p JOIN relations r ON r.id = p.polrelid LEFT JOIN guards g USING (id) LEFT JOIN direct d USING (id)
LEFT JOIN (
	SELECT k.conrelid AS id, json_agg(json_build_object('Parent', k.confrelid::bigint, 'ParentName', k.confrelid::regclass::text,
		'Key', quote_ident(theirs.attname), 'Column', quote_ident(ours.attname))) AS links
	FROM pg_constraint k
	JOIN pg_class parent ON parent.oid = k.confrelid AND parent.relrowsecurity
	JOIN pg_attribute ours ON ours.attrelid = k.conrelid AND ours.attnum = k.conkey[1]
	JOIN pg_attribute theirs ON theirs.attrelid = k.confrelid AND theirs.attnum = k.confkey[1]
	WHERE k.contype = 'f' AND cardinality(k.conkey) = 1 GROUP BY k.conrelid
) l USING (id)
WHERE p.polroles && ARRAY(SELECT id FROM grantees)
ORDER BY r.name, p.polname <> 'writegate_tenant', p.polname

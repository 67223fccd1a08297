-- The policies that apply to the restricted role, as policyRow. The gate's comes
-- first for each table, since the first decides which column is the tenant.
SELECT r.id, format('%I ON %s', p.polname, r.name), p.polcmd::text, p.polpermissive, p.polroles::bigint[],
	coalesce(pg_get_expr(p.polqual, r.id), ''), coalesce(pg_get_expr(p.polwithcheck, r.id), ''),
	obj_description(p.oid, 'pg_policy'), r.id IN (SELECT id FROM direct) AND NOT r.shared,
	(SELECT quote_ident(schema) FROM given), coalesce(g.statement, ''), p.polname IN ('writegate_tenant', 'writegate_owner')
FROM pg_policy p JOIN relations r ON r.id = p.polrelid LEFT JOIN guards g USING (id)
WHERE p.polroles && ARRAY(SELECT id FROM grantees)
ORDER BY r.name, p.polname <> 'writegate_tenant', p.polname

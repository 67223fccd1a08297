WITH
tables AS (
	SELECT * FROM relations WHERE enabled AND NOT gates
		AND (id IN (SELECT @schema@.protected_tables()) OR id IN (SELECT id FROM tenant_columns UNION ALL SELECT id FROM parent_links))
),
-- The roles that set no tenant. A policy for a group that has a restricted role in it would open the table to all tenants.
others AS MATERIALIZED (
	SELECT o.oid AS role FROM pg_roles o
	WHERE o.oid IN (SELECT (aclexplode(acl)).grantee FROM tables UNION SELECT member FROM pg_auth_members)
		AND NOT o.rolsuper AND NOT o.rolbypassrls AND o.oid NOT IN (SELECT oid FROM reach) AND o.oid <> @schema@.gate_owner() AND o.rolname !~ '^pg_'
		AND NOT EXISTS (SELECT FROM @schema@.grantees() r WHERE pg_has_role(r, o.oid, 'MEMBER') OR pg_has_role(o.oid, r, 'USAGE'))
),
commands AS (
	SELECT t.id, o.role, c.word,
		EXISTS (SELECT FROM pg_policy p, unnest(p.polroles) bound WHERE p.polrelid = t.id AND p.polpermissive AND p.polcmd::text IN ('*', c.letter)
			AND CASE bound WHEN 0 THEN @schema@.admits_all(coalesce(p.polqual, p.polwithcheck)) ELSE pg_has_role(o.role, bound, 'USAGE') END) AS admitted,
		(SELECT min(quote_ident(p.polname)) FROM pg_policy p WHERE p.polrelid = t.id AND NOT p.polpermissive AND p.polcmd::text IN ('*', c.letter)
			AND p.polroles = '{0}' AND pg_get_expr(coalesce(p.polqual, p.polwithcheck), t.id) ~ 'current_tenant|writegate\.tenant') AS fence
	FROM tables t CROSS JOIN aclexplode(t.acl) a
	JOIN (VALUES ('SELECT', 'r'), ('INSERT', 'a'), ('UPDATE', 'w'), ('DELETE', 'd')) c (word, letter) ON c.word = a.privilege_type
	-- Of a group that is safe to name, the members need no line of their own.
	JOIN others o ON o.role = a.grantee OR a.grantee IN (SELECT oid FROM reach) AND pg_has_role(o.role, nullif(a.grantee, 0), 'USAGE')
	WHERE NOT pg_has_role(o.role, t.owner, 'USAGE')
),
gaps AS (
	SELECT id, role, string_agg(DISTINCT word, ', ') FILTER (WHERE NOT admitted AND word <> 'SELECT') AS writes, min(fence) AS fence
	FROM commands WHERE NOT admitted OR fence IS NOT NULL GROUP BY id, role
),
readers AS (
	SELECT t.id, s.reader AS role, s.remedy FROM tables t, @schema@.shut_out_readers(t.id) s WHERE s.reader NOT IN (SELECT oid FROM reach)
)
SELECT false, format('%s ON %s', who, t.name),
	concat_ws('; ',
		CASE WHEN remedy IS NOT NULL THEN 'it may read the table, but no policy shows it a row, so its reports and exports are empty without an error' END,
		'no policy admits its ' || writes || ', so a service that runs as it fails or changes nothing',
		'the restrictive policy ' || fence || ' asks for a tenant, so it reaches no row unless it sets one'),
	NULL, ARRAY[
		[CASE WHEN role = 0 THEN 'Close it to PUBLIC. Each role that needs the rows needs a grant and a policy of its own first.' END,
			format('REVOKE SELECT ON %s FROM PUBLIC;', t.name)],
		[CASE WHEN writes IS NOT NULL THEN 'Let it work as before. It then reads and writes the rows of every tenant, as far as its grants go.' END,
			format('CREATE POLICY %I ON %s TO %s USING (true);', 'used_by_' || pg_get_userbyid(role), t.name, who)],
		[CASE WHEN role <> 0 AND remedy IS NOT NULL THEN 'Let it read. It then sees the rows of every tenant.' END, remedy],
		[CASE WHEN fence IS NOT NULL THEN 'Keep the restrictive policy to the restricted role. It then binds no other role.' END,
			format('ALTER POLICY %s ON %s TO %I;', fence, t.name, session_user)]],
	'TABLE ' || t.name, t.comment
FROM readers FULL JOIN gaps USING (id, role) JOIN tables t USING (id),
	LATERAL (SELECT CASE role WHEN 0 THEN 'PUBLIC' ELSE role::regrole::text END) named (who)
WHERE num_nonnulls(remedy, writes, fence) > 0
ORDER BY 2

SELECT true, r.name,
	format('the restricted role has %s here, which the gate does not grant, so it can get at the gate''s own records', string_agg(DISTINCT privilege, ', ')),
	NULL, ARRAY[
		['Revoke it. Other roles that have it the same way lose it too.', string_agg(statement, E'\n' ORDER BY statement)],
		['Leave this role as it is, and give the gate a new one that has nothing else, as `writegate init` does. Its URL changes.', NULL]], NULL, NULL
FROM relations r JOIN revocations USING (id)
WHERE r.gates AND privilege <> ALL (r.gate_privileges)
GROUP BY r.name
UNION ALL
SELECT true, quote_ident(given.schema),
	format('the restricted role lacks %s, so Open refuses it', min(privilege || ' on ' || g.object)),
	NULL, ARRAY[
		['Give it the gate''s tables. A role that is new to the gate also gets every protected table.',
			format('SELECT %I.grant_access(%L);', given.schema, session_user)],
		['Give it the gate''s tables, and only the protected tables that you list. It loses any others.',
			format('SELECT %I.grant_access_to(%L, ''{}'');', given.schema, session_user)]], NULL, NULL
FROM given JOIN pg_namespace n ON n.nspname = given.schema
CROSS JOIN gate_grants g CROSS JOIN unnest(g.privileges) privilege
WHERE NOT has_schema_privilege(n.oid, 'USAGE') OR NOT CASE g.kind
	WHEN 'TABLE' THEN (SELECT has_table_privilege(oid, privilege) FROM pg_class WHERE relnamespace = n.oid AND relname = g.object)
	ELSE (SELECT bool_and(has_function_privilege(oid, privilege)) FROM pg_proc WHERE pronamespace = n.oid AND proname = g.object)
END
GROUP BY given.schema
ORDER BY 2

SELECT true, r.name,
	format('the restricted role has %s here, which the gate does not grant, so it can get at the gate''s own records', string_agg(DISTINCT privilege, ', ')),
	string_agg(statement, E'\n' ORDER BY statement), NULL, NULL
FROM relations r JOIN revocations USING (id)
WHERE r.gates AND privilege <> ALL (r.gate_privileges)
GROUP BY r.name
UNION ALL
SELECT true, quote_ident(given.schema),
	format('the restricted role lacks %s, so Open refuses it', min(privilege || ' on ' || g.object)),
	format('SELECT %I.grant_access(%L);', given.schema, session_user), NULL, NULL
FROM given JOIN pg_namespace n ON n.nspname = given.schema
CROSS JOIN gate_grants g CROSS JOIN unnest(g.privileges) privilege
WHERE NOT has_schema_privilege(n.oid, 'USAGE') OR NOT CASE g.kind
	WHEN 'TABLE' THEN (SELECT has_table_privilege(oid, privilege) FROM pg_class WHERE relnamespace = n.oid AND relname = g.object)
	ELSE (SELECT bool_and(has_function_privilege(oid, privilege)) FROM pg_proc WHERE pronamespace = n.oid AND proname = g.object)
END
GROUP BY given.schema
ORDER BY 2

SELECT true, o.name, 'the restricted role may create objects in it: tables without a policy, or functions that the owner calls by mistake',
	format('REVOKE CREATE ON %s %s FROM %s CASCADE;', kind, o.name, string_agg(DISTINCT g.name, ', ')), NULL, NULL
FROM (
	SELECT 'SCHEMA', quote_ident(nspname), nspowner, nspacl FROM pg_namespace WHERE nspname !~ '^pg_temp'
	UNION ALL
	SELECT 'DATABASE', quote_ident(datname), datdba, datacl FROM pg_database WHERE datname = current_database()
) o (kind, name, owner, acl), aclexplode(acl) a, grantees g
WHERE a.privilege_type = 'CREATE' AND a.grantee = g.id AND g.id <> o.owner
GROUP BY kind, o.name ORDER BY 2

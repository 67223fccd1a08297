SELECT true, o.name, 'the restricted role may use it, and it gives stored data past every policy',
	NULL, ARRAY[['Revoke it. Other roles that have it the same way, such as one for monitoring, lose it too.',
		format('REVOKE ALL ON %s %s FROM %s CASCADE;', kind, o.name, string_agg(DISTINCT g.name, ', '))],
		['Leave this role as it is, and give the gate a new one that has nothing else, as `writegate init` does. Its URL changes.', NULL]], NULL, NULL
FROM (
	SELECT 'TABLE', 'pg_catalog.' || relname, relacl FROM pg_class
	WHERE relnamespace = 'pg_catalog'::regnamespace AND relname IN ('pg_statistic', 'pg_statistic_ext_data', 'pg_largeobject')
	UNION ALL
	SELECT 'FUNCTION', 'pg_catalog.' || oid::regprocedure, proacl FROM pg_proc
	WHERE pronamespace = 'pg_catalog'::regnamespace AND proname IN ('pg_read_file', 'pg_read_binary_file', 'lo_import')
) o (kind, name, acl), aclexplode(acl) a, grantees g
WHERE a.grantee = g.id
GROUP BY kind, o.name ORDER BY 2

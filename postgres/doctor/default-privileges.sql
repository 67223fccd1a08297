SELECT false, scope, 'each new table, view or partition is open to the restricted role before it has a policy',
	NULL, ARRAY[
		['Stop it. From then on, whoever relies on it needs a GRANT for each new table; protect gives the restricted role its own.',
			format('ALTER DEFAULT PRIVILEGES FOR ROLE %s REVOKE ALL ON TABLES FROM %s;', scope, string_agg(DISTINCT g.name, ', '))]],
	'DATABASE ' || quote_ident(current_database()), (SELECT comment FROM this_database)
FROM pg_default_acl d, aclexplode(d.defaclacl) a, grantees g,
	concat(d.defaclrole::regrole, ' IN SCHEMA ' || nullif(d.defaclnamespace, 0)::regnamespace) scope
WHERE d.defaclobjtype = 'r' AND a.grantee = g.id AND g.id <> d.defaclrole
GROUP BY scope ORDER BY 2

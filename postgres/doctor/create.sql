SELECT true, o.name, 'the restricted role may create objects in it: tables without a policy, or functions that the owner calls by mistake',
	NULL, ARRAY[
		['Revoke it. Every role that has it only this way, such as one that runs your migrations, needs a grant of its own first.',
			format('REVOKE CREATE ON %s %s FROM %s CASCADE;', kind, o.name, string_agg(DISTINCT g.name, ', '))]],
	kind || ' ' || o.name, o.comment
FROM (
	SELECT 'SCHEMA', quote_ident(nspname), nspowner, nspacl, obj_description(oid, 'pg_namespace') FROM pg_namespace WHERE nspname !~ '^pg_temp'
	UNION ALL
	SELECT 'DATABASE', quote_ident(datname), datdba, datacl, shobj_description(oid, 'pg_database') FROM pg_database WHERE datname = current_database()
) o (kind, name, owner, acl, comment), aclexplode(acl) a, grantees g
WHERE a.privilege_type = 'CREATE' AND a.grantee = g.id AND g.id <> o.owner
GROUP BY kind, o.name, o.comment ORDER BY 2

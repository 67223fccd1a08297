SELECT true, name, format('the restricted role can act as its owner, %s, and so can %s', o.owner::regrole, power),
	NULL, ARRAY[
		[format('Hand it over. Whatever connects as %s loses every right that came from owning it, so a service that runs as that role is locked out.', o.owner::regrole),
			format('ALTER %s %s OWNER TO %s;', kind, name, coalesce(quote_ident(given.owner), 'CURRENT_USER'))],
		['Leave this role as it is, and give the gate a new one that has nothing else, as `writegate init` does. Its URL changes.', NULL]], NULL, NULL
FROM given, (
	SELECT 'TABLE', name, owner, 'change it, or switch its policies off' FROM relations
	UNION ALL
	SELECT 'ROUTINE', oid::regprocedure::text, proowner, 'change what it does for every caller' FROM pg_proc
	WHERE pronamespace::regnamespace::text !~ '^pg_temp'
	UNION ALL
	SELECT 'SCHEMA', quote_ident(nspname), nspowner, 'drop and replace anything in it' FROM pg_namespace
	WHERE nspname !~ '^pg_' AND nspowner <> 'pg_database_owner'::regrole
	UNION ALL
	SELECT 'DATABASE', quote_ident(datname), datdba, 'drop it, or change its settings' FROM pg_database WHERE datname = current_database()
) o (kind, name, owner, power)
WHERE o.owner IN (SELECT oid FROM reach)
ORDER BY 2

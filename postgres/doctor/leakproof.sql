-- Objects below 16384 came with the server.
SELECT false, f.oid::regprocedure::text, 'it is LEAKPROOF, so it may be given other tenants'' rows before a policy has filtered them',
	NULL, ARRAY[['Take that off. Queries under a policy can then use no index for it.', format('ALTER FUNCTION %s NOT LEAKPROOF;', f.oid::regprocedure)]],
	'FUNCTION ' || f.oid::regprocedure, obj_description(f.oid, 'pg_proc')
FROM pg_proc f
WHERE f.proleakproof AND f.oid >= 16384 AND EXISTS (SELECT FROM reach WHERE has_function_privilege(reach.oid, f.oid, 'EXECUTE'))
ORDER BY 2

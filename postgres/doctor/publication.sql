SELECT false, quote_ident(p.pubname), 'replication ignores policies, so its subscribers get the rows of every tenant',
	NULL, ARRAY[['Publish no protected table. Its subscribers stop getting their changes.', CASE
		WHEN NOT p.puballtables AND p.oid NOT IN (SELECT pnpubid FROM pg_publication_namespace) THEN (
			SELECT string_agg(format('ALTER PUBLICATION %I DROP TABLE ONLY %s;', p.pubname, prrelid::regclass), E'\n')
			FROM pg_publication_rel WHERE prpubid = p.oid AND prrelid IN (SELECT id FROM tenant_columns))
	END]],
	format('PUBLICATION %I', p.pubname), obj_description(p.oid, 'pg_publication')
FROM pg_publication p
WHERE p.pubname IN (
	SELECT pubname FROM pg_publication_tables WHERE format('%I.%I', schemaname, tablename) IN (SELECT id::regclass::text FROM tenant_columns))
ORDER BY 2

WITH tables AS (
	SELECT r.*, has_schema_privilege(r.relnamespace, 'USAGE') AS in_reach,
		NOT has_any_column_privilege(r.id, 'SELECT, INSERT, UPDATE') AND NOT has_table_privilege(r.id, 'DELETE') AS closed,
		NOT has_any_column_privilege(r.id, 'SELECT') AS unreadable
	FROM relations r
	WHERE r.id IN (SELECT t FROM @schema@.protected_tables() t WHERE NOT @schema@.left_out(t, quote_ident(current_user)::regrole))
		OR NOT r.gates AND r.id IN (SELECT id FROM held) AND r.id IN (SELECT id FROM tenant_columns UNION ALL SELECT id FROM parent_links)
),
counters AS (
	SELECT a.adrelid AS id, string_agg(DISTINCT s.seqrelid::regclass::text, ', ') AS names
	FROM pg_attrdef a
	JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid AND d.refclassid = 'pg_class'::regclass
	JOIN pg_sequence s ON s.seqrelid = d.refobjid
	WHERE NOT has_sequence_privilege(s.seqrelid, 'USAGE, UPDATE')
	GROUP BY a.adrelid
)
-- A REVOKE leaves an access list behind, and a restore without privileges leaves none.
SELECT closed AND acl IS NULL, name,
	CASE
		WHEN closed THEN 'the restricted role has no privilege on it, as after a restore with --no-acl, so each action that uses it fails'
		WHEN NOT in_reach THEN 'the restricted role may not use its schema, so each action that uses it fails'
		WHEN unreadable THEN 'the restricted role may write it but not read it, so a query, a WHERE or a RETURNING on it fails'
		ELSE format('the restricted role may not use the sequence %s, so an insert that needs it fails', c.names)
	END,
	NULL, ARRAY[['Grant it, without what you had revoked on purpose. Actions can then use it, within their tenant.', concat_ws(E'\n',
		CASE WHEN NOT in_reach THEN format('GRANT USAGE ON SCHEMA %s TO %I;', relnamespace::regnamespace, current_user) END,
		CASE WHEN unreadable THEN format('GRANT SELECT%s ON %s TO %I;', CASE WHEN closed THEN ', INSERT, UPDATE, DELETE' END, name, current_user) END,
		'GRANT USAGE ON SEQUENCE ' || c.names || format(' TO %I;', current_user))]],
	'TABLE ' || name, comment
FROM tables LEFT JOIN counters c USING (id)
WHERE unreadable OR NOT in_reach OR c.names IS NOT NULL AND has_any_column_privilege(id, 'INSERT')
UNION ALL
SELECT false, v.name, format('it reads %s as its caller, and the restricted role may not, so a query on it fails', string_agg(s.name, ', ' ORDER BY s.name)),
	NULL, ARRAY[['Grant what it reads. Actions can then read that directly too, so first protect whatever holds the rows of tenants.',
		format('GRANT SELECT ON %s TO %I;', string_agg(s.name, ', ' ORDER BY s.name), current_user)]],
	'VIEW ' || v.name, v.comment
FROM direct JOIN relations v USING (id) JOIN view_reads USING (id) JOIN relations s ON s.id = source
WHERE v.invoker AND NOT has_any_column_privilege(s.id, 'SELECT')
GROUP BY v.name, v.comment
ORDER BY 2

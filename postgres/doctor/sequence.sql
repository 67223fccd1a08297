-- The columns that a sequence fills and that the role can read, as counter. One that
-- cycles is meant to come back to old values.
WITH filled (id, number, sequence) AS (
	SELECT refobjid, refobjsubid, objid FROM pg_depend
	WHERE classid = 'pg_class'::regclass AND refclassid = 'pg_class'::regclass AND deptype = 'i' AND refobjsubid > 0
	UNION
	SELECT a.adrelid, a.adnum, d.refobjid
	FROM pg_attrdef a JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid
	WHERE d.refclassid = 'pg_class'::regclass AND CASE WHEN d.refobjid IN (SELECT seqrelid FROM pg_sequence)
		THEN pg_get_expr(a.adbin, a.adrelid) = format('nextval(''%s''::regclass)', replace(d.refobjid::regclass::text, '''', '''''')) END
)
SELECT r.gates, s.seqrelid::regclass::text, format('%s.%I', r.name, a.attname), obj_description(s.seqrelid, 'pg_class'),
	-- The sequence is read after the statement's snapshot is taken, so traffic cannot make it look behind.
	format('SELECT coalesce((SELECT %s(%s) %s) %s (SELECT last_value::numeric + is_called::integer * %s FROM %s), false)',
		way.furthest, value, rows_in_range, way.reaches, s.seqincrement, s.seqrelid::regclass),
	-- It leaves a sequence alone that is no longer behind, so a second run cannot set it back under traffic.
	format('SELECT setval(%L, edge::bigint) FROM (SELECT %s(%s) %s) taken (edge) WHERE edge %s (SELECT last_value::numeric + is_called::integer * %s FROM %1$s);',
		s.seqrelid::regclass, way.furthest, value, rows_in_range, way.reaches, s.seqincrement)
FROM filled f
JOIN relations r USING (id)
JOIN pg_sequence s ON s.seqrelid = f.sequence AND NOT s.seqcycle
JOIN pg_class q ON q.oid = s.seqrelid
JOIN pg_attribute a ON a.attrelid = r.id AND a.attnum = f.number
JOIN pg_type t ON t.oid = a.atttypid AND coalesce(nullif(t.typbasetype, 0), t.oid) = ANY ('{int2,int4,int8,numeric}'::regtype[])
JOIN (VALUES (true, 'max', '>='), (false, 'min', '<=')) way (rises, furthest, reaches) ON way.rises = (s.seqincrement > 0)
-- The audit log has its index on this expression.
CROSS JOIN format(CASE WHEN r.gates THEN '%I + 0' ELSE '%I' END, a.attname) value
CROSS JOIN format('FROM %s WHERE %s BETWEEN %s AND %s', r.name, value, s.seqmin, s.seqmax) rows_in_range
WHERE r.kind IN ('r', 'p') AND r.id = r.root AND has_table_privilege(r.id, 'SELECT') AND has_table_privilege(q.oid, 'SELECT')
	AND has_schema_privilege(r.relnamespace, 'USAGE') AND has_schema_privilege(q.relnamespace, 'USAGE')
ORDER BY 2, 3

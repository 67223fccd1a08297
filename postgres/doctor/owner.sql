WITH candidates AS (
	SELECT r.*, o.oid::regrole AS gate_owner, o.rolsuper OR o.rolbypassrls AS exempt,
		r.gates OR r.id IN (SELECT @schema@.protected_tables()) AS ours
	FROM relations r, pg_roles o WHERE o.oid = @schema@.gate_owner() AND r.enabled
),
tables AS (
	SELECT c.*, @schema@.sees_no_rows(id, reader) AS hidden, reader, ours AND forced AND @schema@.needlessly_forced(id) AS needless
	FROM candidates c, LATERAL (SELECT CASE
		WHEN NOT ours OR forced AND NOT gates AND @schema@.sees_no_rows(id, owner) THEN owner::regrole ELSE gate_owner END) who (reader)
	WHERE ours OR forced AND id IN (SELECT id FROM tenant_columns)
),
mends AS (
	SELECT t.*, hidden AND NOT pg_has_role(reader, t.owner, 'USAGE') AS stranger, g.statement AS guard,
		format('BEGIN; SET LOCAL lock_timeout = ''100ms''; ALTER TABLE %s NO FORCE ROW LEVEL SECURITY; COMMIT;', name) AS unforce
	FROM tables t LEFT JOIN guards g USING (id) WHERE hidden OR ours AND forced AND NOT exempt
)
SELECT hidden AND gates, name,
	CASE
		WHEN hidden AND reader <> gate_owner OR NOT ours
			THEN format('row-level security is forced, and no policy shows its rows to its owner %s, so code that sets no tenant finds it empty', reader)
		WHEN hidden THEN format('no policy shows its rows to the owner %s, as after REASSIGN OWNED or a restore under another name, so %s', gate_owner,
			CASE WHEN gates THEN 'turns, events and clean-up would stall, and Open refuses the owner' ELSE 'system mode finds it empty' END)
		ELSE 'row-level security is forced, so the owner''s pg_dump and COPY FROM fail, and a new owner would see no rows'
	END,
	CASE
		WHEN needless AND NOT stranger THEN format(E'-- `writegate migrate` does this for each table of the owner''s that is not busy.\nSELECT %I.unforce(%L);', given.schema, name)
		WHEN gates AND hidden AND NOT stranger THEN unforce
	END,
	ARRAY[CASE
		WHEN stranger THEN ARRAY[format('Call protect for it again. %s then sees every row.', gate_owner), guard]
		ELSE ARRAY[format('Take FORCE off. This lets %s, and whatever runs with its rights, past the table''s %spolicies.',
			m.owner::regrole, CASE WHEN @schema@.restricts_owner(id) THEN 'restrictive ' END), unforce]
	END],
	CASE WHEN NOT gates THEN 'TABLE ' || name END, comment
FROM given, mends m
ORDER BY 2

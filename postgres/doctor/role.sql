WITH powers AS (
	SELECT r.oid, r.rolname = session_user AS itself, p.*
	FROM given, reach r, LATERAL (VALUES
		(r.rolsuper, 'is a superuser, so no policy binds it and nothing else about it was checked', 'NOSUPERUSER'),
		(r.rolname = given.owner, 'is the owner, so no policy binds it and nothing else about it was checked', NULL),
		(r.rolbypassrls, 'has BYPASSRLS, so no policy binds it', 'NOBYPASSRLS'),
		(r.rolcreaterole, 'has CREATEROLE, so it can make roles and hand out memberships', 'NOCREATEROLE'),
		(r.rolreplication, 'has REPLICATION, so it can copy every row', 'NOREPLICATION'),
		(r.rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program'), 'reaches the server''s files', NULL),
		(r.rolname = 'pg_read_all_data', 'reads every table, and the samples of protected ones in pg_statistic', NULL),
		(r.rolname = 'pg_write_all_data', 'may write every table', NULL)
	) p (has, risk, attribute)
	-- A superuser counts as a member of every role.
	WHERE p.has AND (r.rolname = session_user OR NOT (SELECT rolsuper FROM reach WHERE rolname = session_user))
)
SELECT true, quote_ident(session_user),
	CASE WHEN itself THEN 'the restricted role ' ELSE format('the restricted role is a member of %s, which ', p.oid::regrole) END || risk,
	NULL, ARRAY[
		[CASE WHEN statement IS NOT NULL THEN 'Take that away. Whatever else connects as this role loses it too, and may be locked out.' END, statement],
		['Leave this role as it is, and give the gate a new one that has nothing else, as `writegate init` does. Its URL changes.', NULL]],
	NULL, NULL
FROM powers p, LATERAL (SELECT CASE
	WHEN NOT itself THEN (
		SELECT string_agg(format('REVOKE %s FROM %I%s CASCADE;', m.roleid::regrole, session_user, ' GRANTED BY ' || quote_ident(g.rolname)), E'\n')
		FROM pg_auth_members m LEFT JOIN pg_roles g ON g.oid = m.grantor
		WHERE pg_get_userbyid(m.member) = session_user AND pg_has_role(m.roleid, p.oid, 'MEMBER'))
	WHEN attribute IS NOT NULL THEN format('ALTER ROLE %I %s;', session_user, attribute)
END) mend (statement)
ORDER BY 3

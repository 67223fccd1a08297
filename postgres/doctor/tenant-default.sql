WITH stored AS (
	SELECT format('ALTER ROLE %s%s RESET writegate.tenant;', CASE setrole WHEN 0 THEN 'ALL' ELSE setrole::regrole::text END,
		CASE WHEN setdatabase <> 0 THEN format(' IN DATABASE %I', current_database()) END) AS statement
	FROM pg_db_role_setting, unnest(setconfig) setting
	WHERE setting ILIKE 'writegate.tenant=_%' AND (setrole = 0 OR pg_get_userbyid(setrole) = session_user)
		AND (setdatabase = 0 OR setdatabase = (SELECT oid FROM pg_database WHERE datname = current_database()))
)
SELECT true, 'writegate.tenant', 'a connection starts in a tenant, so a query outside the gate reaches that tenant''s rows',
	NULL, ARRAY[
		[CASE WHEN count(*) > 0 THEN 'Take it out. Code that relies on it then sees no rows until it sets a tenant.'
			ELSE 'Take it out of the URL, the server''s configuration, or the code that runs SET without LOCAL. Code that relies on it then sees no rows.' END,
			string_agg(statement, E'\n')],
		['Set it only for the role that needs it, and give the gate another.', NULL]], NULL, NULL
FROM stored
HAVING count(*) > 0 OR current_setting('writegate.tenant', true) <> ''

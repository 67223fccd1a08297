-- Only a warning, because the servers that tests run on often have these off.
SELECT false, name, format('it is off, so a crash of the server can %s', effect),
	NULL, ARRAY[CASE
		WHEN source IN ('client', 'session') THEN ARRAY['Take it out of the URL, or out of the code that sets it. Writes get slower.', NULL]
		WHEN source IN ('command line', 'environment variable') THEN ARRAY['Take it out of the command that starts the server. Writes get slower.', NULL]
		WHEN source IN ('global', 'database', 'user', 'database user') THEN ARRAY['Turn it on for this role, whose writes get slower.',
			format('ALTER ROLE %I IN DATABASE %I SET %s = on;', session_user, current_database(), name)]
		ELSE ARRAY['Turn it on. Writes get slower in every database of the server.', format(E'ALTER SYSTEM SET %s = on;\nSELECT pg_reload_conf();', name)]
	END, ARRAY['Leave it off on a server whose data you can lose, as for tests.', NULL]], NULL, NULL
FROM pg_settings JOIN (VALUES
	('fsync', 'lose or corrupt committed writes'),
	('full_page_writes', 'corrupt committed writes'),
	('synchronous_commit', 'lose a write that was reported as committed, and repeat an effect that was recorded as done')
) s (name, effect) USING (name)
WHERE setting = 'off'
ORDER BY 2

SELECT false, name, 'it is off, so the gate can misread where a string ends, and miss a ROLLBACK in a handler''s SQL',
	NULL, ARRAY[CASE
		WHEN source IN ('client', 'session') THEN ARRAY['Take it out of the URL, or out of the code that sets it. Backslashes then escape only in E strings.', NULL]
		ELSE ARRAY['Turn it on for this role. Backslashes in its SQL then escape only in E strings.',
			format('ALTER ROLE %I IN DATABASE %I SET %s = on;', session_user, current_database(), name)]
	END, ARRAY['Leave it off, and pass every value with a backslash as a parameter.', NULL]], NULL, NULL
FROM pg_settings WHERE name = 'standard_conforming_strings' AND setting = 'off'

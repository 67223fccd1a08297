SELECT false, name, 'it is off, so the gate can misread where a string ends, and miss a ROLLBACK in a handler''s SQL',
	CASE
		WHEN source IN ('client', 'session') THEN '-- Take it out of the URL, or out of the code that sets it.'
		ELSE format('ALTER ROLE %I IN DATABASE %I SET %s = on;', session_user, current_database(), name)
	END, NULL, NULL
FROM pg_settings WHERE name = 'standard_conforming_strings' AND setting = 'off'

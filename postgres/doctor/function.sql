WITH RECURSIVE
-- A trigger needs no EXECUTE, and a write reaches on into children and along cascades.
fired (id) AS (
	SELECT id FROM exposed
	UNION
	SELECT next FROM fired JOIN (
		SELECT inhparent, inhrelid FROM pg_inherits
		UNION ALL
		SELECT confrelid, conrelid FROM pg_constraint WHERE contype = 'f' AND (confdeltype NOT IN ('a', 'r') OR confupdtype NOT IN ('a', 'r'))
	) step (id, next) USING (id)
),
routines AS (
	SELECT f.*, f.oid::regprocedure::text AS name, EXISTS (SELECT FROM unnest(f.proconfig) s WHERE s ILIKE 'writegate.tenant=%') AS switches
	FROM pg_proc f
	WHERE (f.prosecdef OR f.proconfig IS NOT NULL) AND f.pronamespace <> 'pg_catalog'::regnamespace
		AND (f.pronamespace::regnamespace::text, f.proname) NOT IN (SELECT quote_ident(schema), object FROM given, gate_grants WHERE kind = 'FUNCTION')
)
SELECT true, name,
	CASE
		WHEN prosecdef THEN format('it is SECURITY DEFINER, so it runs as %s and not under the caller''s policies', proowner::regrole)
		ELSE 'it sets the tenant, so it runs in that one whoever calls it'
	END,
	NULL, ARRAY[
		['Run it as its caller. Every caller, your old code included, then needs its own privileges on what it uses, and it sees only the caller''s rows.',
			format('ALTER ROUTINE %s SECURITY INVOKER%s;', name, CASE WHEN switches THEN ' RESET writegate.tenant' END)],
		[CASE WHEN prorettype NOT IN ('trigger'::regtype, 'event_trigger'::regtype)
			THEN 'Close it to the restricted role. Actions cannot call it, and other callers need a grant of their own first.' END,
			format('REVOKE EXECUTE ON ROUTINE %s FROM PUBLIC, %I;', name, session_user)]],
	'ROUTINE ' || name, obj_description(f.oid, 'pg_proc')
FROM routines f
WHERE (prosecdef OR switches) AND CASE
	WHEN prorettype IN ('trigger'::regtype, 'event_trigger'::regtype)
		THEN f.oid IN (SELECT tgfoid FROM pg_trigger JOIN fired ON id = tgrelid WHERE tgenabled <> 'D')
	ELSE EXISTS (SELECT FROM reach WHERE has_function_privilege(reach.oid, f.oid, 'EXECUTE'))
END
ORDER BY 2

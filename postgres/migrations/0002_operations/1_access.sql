-- The name of each role that was ever given access. A restore keeps these where it
-- cannot keep restricted_roles, whose rows load only if their roles exist.
CREATE TABLE @schema@.restricted_names (name name PRIMARY KEY);
INSERT INTO @schema@.restricted_names SELECT pg_get_userbyid(r) FROM @schema@.grantees() r;

-- A dropped role is dumped as a number, which on another server can be a stranger's.
-- So a role counts only by its name or, since it may have been renamed, by its grant.
CREATE OR REPLACE FUNCTION @schema@.grantees() RETURNS SETOF regrole
LANGUAGE sql STABLE AS $$
	SELECT role FROM @schema@.restricted_roles JOIN pg_roles r ON r.oid = role
	WHERE r.rolname IN (SELECT name FROM @schema@.restricted_names) OR r.oid IN (
		SELECT a.grantee FROM pg_class c, aclexplode(c.relacl) a
		WHERE c.oid = '@schema@.migrations'::regclass AND a.grantee <> c.relowner)
$$;

-- grant_access makes a role a restricted role, now and for later migrations. Where a
-- restore has lost a table's privileges, nobody knows which of them the application
-- had revoked, so that table stays closed and doctor names it.
CREATE OR REPLACE FUNCTION @schema@.grant_access(role_name name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	grantee regrole := quote_ident(role_name)::regrole;
	all_lost boolean;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF pg_has_role(grantee, @schema@.gate_owner(), 'MEMBER') THEN
		RAISE invalid_grant_operation USING MESSAGE = format(
			'writegate: %s can act as the owner %s, so it cannot be the restricted role', grantee, @schema@.gate_owner());
	END IF;
	all_lost := EXISTS (SELECT FROM @schema@.restricted_names) AND (NOT EXISTS (SELECT FROM @schema@.restricted_roles)
		OR (SELECT relacl IS NULL FROM pg_class WHERE oid = '@schema@.migrations'::regclass));
	INSERT INTO @schema@.restricted_names VALUES (role_name) ON CONFLICT DO NOTHING;
	INSERT INTO @schema@.restricted_roles VALUES (grantee) ON CONFLICT DO NOTHING;
	-- Only for a new role: a privilege that the application revoked stays revoked.
	IF FOUND AND NOT all_lost THEN
		-- protect leaves an access list on each table, so one without has been restored.
		PERFORM @schema@.grant_table(t, grantee) FROM @schema@.protected_tables() t JOIN pg_class c ON c.oid = t
		WHERE pg_has_role(c.relowner, 'USAGE') AND c.relacl IS NOT NULL;
	END IF;
	-- After a restore, so that a role's list follows it through a later rename.
	UPDATE @schema@.limited_roles l SET id = r.oid FROM pg_roles r WHERE r.rolname = l.name AND r.oid <> l.id;
	DELETE FROM @schema@.restricted_roles WHERE role NOT IN (SELECT @schema@.grantees());
	PERFORM @schema@.apply_grants();
END $$;

INSERT INTO @schema@.grants VALUES ('TABLE', 'restricted_names', '{SELECT}');
-- Doctor calls these as the restricted role.
INSERT INTO @schema@.grants SELECT 'FUNCTION', f, '{EXECUTE}'
FROM unnest('{gate_owner,grantees,gate_tables,protected_tables}'::name[]) f;

-- After a local setting ends it reads as '', which must match no row.
CREATE FUNCTION @schema@.current_tenant() RETURNS text
LANGUAGE sql STABLE PARALLEL SAFE
RETURN nullif(current_setting('writegate.tenant', true), '');

-- A tenant is an exact string, so these two accept only the spelling that the
-- type itself prints. Any other is NULL, never a cast error.
CREATE FUNCTION @schema@.current_tenant_bigint() RETURNS bigint
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
	WHEN current_setting('writegate.tenant', true) !~ '^(0|-?[1-9][0-9]{0,18})$' THEN NULL
	WHEN current_setting('writegate.tenant', true)::numeric BETWEEN -9223372036854775808::numeric AND 9223372036854775807::numeric
		THEN current_setting('writegate.tenant', true)::bigint
END;

CREATE FUNCTION @schema@.current_tenant_uuid() RETURNS uuid
LANGUAGE sql STABLE PARALLEL SAFE
RETURN CASE
	WHEN translate(current_setting('writegate.tenant', true), '123456789abcdef', '000000000000000') = '00000000-0000-0000-0000-000000000000'
		THEN current_setting('writegate.tenant', true)::uuid
END;

CREATE TABLE @schema@.restricted_roles (role regrole PRIMARY KEY);

-- What a restricted role may do with each of the gate's objects, and nothing
-- more. A migration adds its rows, and ends with apply_grants.
CREATE TABLE @schema@.grants (
	kind       text NOT NULL CHECK (kind IN ('TABLE', 'FUNCTION')),
	object     name NOT NULL,
	privileges text[] NOT NULL,
	PRIMARY KEY (kind, object)
);
INSERT INTO @schema@.grants VALUES
	('TABLE', 'migrations', '{SELECT}'),
	('TABLE', 'grants', '{SELECT}'),
	('TABLE', 'restricted_roles', '{SELECT}'),
	('FUNCTION', 'current_tenant', '{EXECUTE}'),
	('FUNCTION', 'current_tenant_bigint', '{EXECUTE}'),
	('FUNCTION', 'current_tenant_uuid', '{EXECUTE}');

CREATE FUNCTION @schema@.gate_owner() RETURNS regrole
LANGUAGE sql STABLE
RETURN (SELECT relowner::regrole FROM pg_class WHERE oid = '@schema@.migrations'::regclass);

-- A role may have been dropped since it was given access.
CREATE FUNCTION @schema@.grantees() RETURNS SETOF regrole
LANGUAGE sql STABLE AS $$
	SELECT role FROM @schema@.restricted_roles JOIN pg_roles ON pg_roles.oid = role
$$;

CREATE FUNCTION @schema@.apply_grants() RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	grantee regrole;
	g record;
BEGIN
	FOR grantee IN SELECT @schema@.grantees() LOOP
		IF NOT has_schema_privilege(grantee, '@schema@'::regnamespace, 'USAGE') THEN
			EXECUTE format('GRANT USAGE ON SCHEMA @schema@ TO %s', grantee);
		END IF;
		FOR g IN SELECT * FROM @schema@.grants LOOP
			-- Default privileges may have handed out more when the table was made.
			IF g.kind = 'TABLE' THEN
				EXECUTE format('REVOKE ALL ON @schema@.%I FROM PUBLIC, %s', g.object, grantee);
			END IF;
			IF g.privileges <> '{}' THEN
				EXECUTE format('GRANT %s ON %s @schema@.%I TO %s',
					array_to_string(g.privileges, ', '), g.kind, g.object, grantee);
			END IF;
		END LOOP;
	END LOOP;
END $$;

-- The subselect runs once for a query, and its value can be an index key.
CREATE FUNCTION @schema@.tenant_condition(relation regclass, tenant_column name) RETURNS text
LANGUAGE plpgsql STABLE AS $$
DECLARE
	base regtype;
	inexact boolean;
	source text;
	test text;
BEGIN
	SELECT a.atttypid, NOT c.collisdeterministic INTO base, inexact
	FROM pg_attribute a LEFT JOIN pg_collation c ON c.oid = a.attcollation
	WHERE a.attrelid = relation AND a.attname = tenant_column AND a.attnum > 0 AND NOT a.attisdropped;
	IF NOT FOUND THEN
		RAISE undefined_column USING MESSAGE = format('writegate: table %s has no column %I', relation, tenant_column);
	END IF;
	WHILE (SELECT typtype = 'd' FROM pg_type WHERE oid = base) LOOP
		base := (SELECT typbasetype FROM pg_type WHERE oid = base);
	END LOOP;
	source := CASE
		WHEN base IN ('text'::regtype, 'varchar'::regtype) THEN 'current_tenant'
		WHEN base IN ('bigint'::regtype, 'integer'::regtype, 'smallint'::regtype) THEN 'current_tenant_bigint'
		WHEN base = 'uuid'::regtype THEN 'current_tenant_uuid'
	END;
	IF source IS NULL THEN
		RAISE datatype_mismatch USING MESSAGE = format(
			'writegate: column %I of %s is %s; a tenant column must be text, varchar, an integer or uuid',
			tenant_column, relation, base);
	END IF;
	test := format('%I = (SELECT @schema@.%s())', tenant_column, source);
	-- Under a collation that ignores case, equal is not yet identical.
	RETURN CASE WHEN inexact THEN format('%s AND %s COLLATE "C"', test, test) ELSE test END;
END $$;

-- isolate puts the policies on one table. FORCE binds the owner too, so the
-- owner needs a policy of its own to work without BYPASSRLS.
CREATE FUNCTION @schema@.isolate(relation regclass, test text) RETURNS void
LANGUAGE plpgsql SET client_min_messages = warning AS $$
DECLARE
	table_owner regrole := (SELECT relowner FROM pg_class WHERE oid = relation);
BEGIN
	IF EXISTS (SELECT FROM @schema@.grantees() r WHERE pg_has_role(r, table_owner, 'MEMBER')) THEN
		RAISE insufficient_privilege USING MESSAGE = format(
			'writegate: the restricted role owns %s and could switch its policy off; run ALTER TABLE %1$s OWNER TO %s',
			relation, @schema@.gate_owner());
	END IF;
	EXECUTE format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY, FORCE ROW LEVEL SECURITY', relation);
	EXECUTE format('DROP POLICY IF EXISTS writegate_owner ON %s', relation);
	EXECUTE format('DROP POLICY IF EXISTS writegate_tenant ON %s', relation);
	EXECUTE format('CREATE POLICY writegate_owner ON %s TO %s USING (true)',
		relation, concat_ws(', ', table_owner, nullif(@schema@.gate_owner(), table_owner)));
	EXECUTE format('CREATE POLICY writegate_tenant ON %s USING (%s)', relation, test);
END $$;

CREATE FUNCTION @schema@.grant_table(relation regclass, grantee regrole) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = relation);
	counter regclass;
BEGIN
	IF NOT has_schema_privilege(grantee, home, 'USAGE') THEN
		EXECUTE format('GRANT USAGE ON SCHEMA %s TO %s', home, grantee);
	END IF;
	EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', relation, grantee);
	FOR counter IN
		SELECT s.seqrelid FROM pg_attrdef a
		JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid AND d.refclassid = 'pg_class'::regclass
		JOIN pg_sequence s ON s.seqrelid = d.refobjid
		WHERE a.adrelid = relation
	LOOP
		EXECUTE format('GRANT USAGE ON SEQUENCE %s TO %s', counter, grantee);
	END LOOP;
END $$;

-- protect keeps the tenants of an application table apart. A partition or child
-- that is queried directly ignores its parent's policy, so each gets its own.
-- One that is added later has no grants until protect is called again.
CREATE FUNCTION @schema@.protect(relation regclass, tenant_column name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	member regclass;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF (SELECT relkind NOT IN ('r', 'p') FROM pg_class WHERE oid = relation) THEN
		RAISE wrong_object_type USING MESSAGE = format('writegate: %s is not a table, so it cannot have a policy', relation);
	END IF;
	IF relation IN (SELECT @schema@.gate_tables()) THEN
		RAISE wrong_object_type USING MESSAGE = format('writegate: %s is one of the gate''s own tables', relation);
	END IF;
	FOR member IN
		WITH RECURSIVE family (id) AS (
			SELECT relation::oid UNION SELECT inhrelid FROM pg_inherits JOIN family ON inhparent = id
		)
		SELECT id FROM family JOIN pg_class c ON c.oid = id WHERE c.relkind IN ('r', 'p')
	LOOP
		PERFORM @schema@.isolate(member, @schema@.tenant_condition(member, tenant_column));
		PERFORM @schema@.grant_table(member, r) FROM (SELECT @schema@.grantees() UNION SELECT @schema@.gate_owner()) roles (r);
	END LOOP;
END $$;

CREATE FUNCTION @schema@.gate_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
	SELECT format('@schema@.%I', object)::regclass FROM @schema@.grants WHERE kind = 'TABLE'
$$;

-- The application tables whose policy calls into this schema.
CREATE FUNCTION @schema@.protected_tables() RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
	SELECT p.polrelid::regclass FROM pg_policy p
	JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refclassid = 'pg_proc'::regclass
	JOIN pg_proc f ON f.oid = d.refobjid
	WHERE p.polname = 'writegate_tenant' AND f.pronamespace = '@schema@'::regnamespace
	EXCEPT SELECT @schema@.gate_tables()
$$;

-- grant_access makes a role a restricted role, now and for later migrations.
CREATE FUNCTION @schema@.grant_access(role_name name) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	grantee regrole := quote_ident(role_name)::regrole;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF pg_has_role(grantee, @schema@.gate_owner(), 'MEMBER') THEN
		RAISE invalid_grant_operation USING MESSAGE = format(
			'writegate: %s can act as the owner %s, so it cannot be the restricted role', grantee, @schema@.gate_owner());
	END IF;
	INSERT INTO @schema@.restricted_roles VALUES (grantee) ON CONFLICT DO NOTHING;
	-- Only for a new role: a privilege that the application revoked stays revoked.
	IF FOUND THEN
		PERFORM @schema@.grant_table(t, grantee)
		FROM @schema@.protected_tables() t JOIN pg_class c ON c.oid = t WHERE pg_has_role(c.relowner, 'USAGE');
	END IF;
	PERFORM @schema@.apply_grants();
END $$;

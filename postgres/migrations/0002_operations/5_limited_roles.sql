-- The restricted roles that get only some protected tables. A restore keeps the name,
-- and loads the row even where the role is missing. A rename keeps the id.
CREATE TABLE @schema@.limited_roles (name name PRIMARY KEY, id oid NOT NULL, tables regclass[] NOT NULL);

-- Whether a role's list leaves a table out. A partition or child goes with its parent.
CREATE FUNCTION @schema@.left_out(relation regclass, grantee regrole) RETURNS boolean
LANGUAGE sql STABLE AS $$
	WITH RECURSIVE family (id) AS (
		SELECT relation::oid UNION SELECT inhparent FROM pg_inherits JOIN family ON inhrelid = id
	)
	SELECT coalesce((
		SELECT NOT l.tables && ARRAY(SELECT id::regclass FROM family) FROM @schema@.limited_roles l
		WHERE grantee <> @schema@.gate_owner()
			AND (l.name = pg_get_userbyid(grantee) OR l.id = grantee AND l.name NOT IN (SELECT rolname FROM pg_roles))
		ORDER BY l.name <> pg_get_userbyid(grantee) LIMIT 1), false)
$$;

CREATE FUNCTION @schema@.sequences_of(relation regclass) RETURNS SETOF regclass
LANGUAGE sql STABLE AS $$
	SELECT s.seqrelid::regclass FROM pg_attrdef a
	JOIN pg_depend d ON d.classid = 'pg_attrdef'::regclass AND d.objid = a.oid AND d.refclassid = 'pg_class'::regclass
	JOIN pg_sequence s ON s.seqrelid = d.refobjid
	WHERE a.adrelid = relation
$$;

-- Both protect and grant_access grant through this, so the list holds for both.
CREATE OR REPLACE FUNCTION @schema@.grant_table(relation regclass, grantee regrole) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	home regnamespace := (SELECT relnamespace FROM pg_class WHERE oid = relation);
	counter regclass;
BEGIN
	IF @schema@.left_out(relation, grantee) THEN
		RETURN;
	END IF;
	IF NOT has_schema_privilege(grantee, home, 'USAGE') THEN
		EXECUTE format('GRANT USAGE ON SCHEMA %s TO %s', home, grantee);
	END IF;
	EXECUTE format('GRANT SELECT, INSERT, UPDATE, DELETE ON %s TO %s', relation, grantee);
	FOR counter IN SELECT @schema@.sequences_of(relation) LOOP
		EXECUTE format('GRANT USAGE ON SEQUENCE %s TO %s', counter, grantee);
	END LOOP;
END $$;

-- grant_access_to makes a role a restricted role that has, of the protected tables, only
-- those listed. One that is not protected yet is granted when it is. A second call
-- replaces the list.
CREATE FUNCTION @schema@.grant_access_to(role_name name, tables regclass[]) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
	grantee regrole := quote_ident(role_name)::regrole;
	relation regclass;
	counter regclass;
BEGIN
	PERFORM pg_advisory_xact_lock(hashtextextended('writegate schema', 0));
	IF tables IS NULL OR EXISTS (
		SELECT FROM unnest(tables) t LEFT JOIN pg_class c ON c.oid = t AND c.relkind IN ('r', 'p') WHERE c.oid IS NULL
	) THEN
		RAISE wrong_object_type USING MESSAGE = 'writegate: grant_access_to takes a list of tables, such as ''{notes,invoices}'', or ''{}'' for none';
	END IF;
	DELETE FROM @schema@.limited_roles l WHERE l.name = role_name OR l.id = grantee AND l.name NOT IN (SELECT rolname FROM pg_roles);
	INSERT INTO @schema@.limited_roles VALUES (role_name, grantee, grant_access_to.tables);
	PERFORM @schema@.grant_access(role_name);
	FOR relation IN SELECT t FROM @schema@.protected_tables() t JOIN pg_class c ON c.oid = t WHERE pg_has_role(c.relowner, 'USAGE') LOOP
		IF @schema@.left_out(relation, grantee) THEN
			EXECUTE format('REVOKE ALL ON %s FROM %s', relation, grantee);
			-- A sequence may also serve a table that the role keeps.
			FOR counter IN
				SELECT @schema@.sequences_of(relation)
				EXCEPT SELECT @schema@.sequences_of(adrelid) FROM pg_attrdef WHERE has_any_column_privilege(grantee, adrelid, 'INSERT')
			LOOP
				EXECUTE format('REVOKE ALL ON SEQUENCE %s FROM %s', counter, grantee);
			END LOOP;
		-- On a table that the role has already, what the application revoked stays revoked.
		ELSIF NOT has_any_column_privilege(grantee, relation, 'SELECT, INSERT, UPDATE') THEN
			PERFORM @schema@.grant_table(relation, grantee);
		END IF;
	END LOOP;
END $$;

INSERT INTO @schema@.grants VALUES ('TABLE', 'limited_roles', '{SELECT}'), ('FUNCTION', 'left_out', '{EXECUTE}');

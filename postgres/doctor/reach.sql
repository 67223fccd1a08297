-- What the restricted role can reach. Every check follows this text, and the
-- server computes only the tables that the check uses.
WITH RECURSIVE
given AS (
	SELECT * FROM json_to_record($1::json) AS (schema text, owner text, grants json, tenants json, children json)
),
-- By inheritance or SET ROLE from session_user, to which a connection can always return.
reach AS (
	SELECT * FROM pg_roles WHERE pg_has_role(session_user, oid, 'MEMBER')
),
this_database AS (
	SELECT shobj_description(oid, 'pg_database') AS comment FROM pg_database WHERE datname = current_database()
),
grantees (id, name) AS (
	SELECT oid, oid::regrole::text FROM reach UNION ALL SELECT 0, 'PUBLIC'
),
gate_grants AS (
	SELECT g.* FROM given, json_to_recordset(given.grants) g (kind text, object name, privileges text[])
),
relations AS (
	SELECT c.oid AS id, c.oid::regclass::text AS name, c.relkind AS kind, c.relowner AS owner, c.relacl AS acl,
		c.relnamespace, c.relrowsecurity AS enabled, c.relforcerowsecurity AS forced, d.description AS comment,
		coalesce(pg_partition_root(c.oid)::oid, c.oid) AS root,
		coalesce(concat(d.description, obj_description(pg_partition_root(c.oid), 'pg_class')) LIKE '%writegate:shared%', false) AS shared,
		coalesce((SELECT option_value::boolean FROM pg_options_to_table(c.reloptions) WHERE option_name = 'security_invoker'), false) AS invoker,
		g.privileges AS gate_privileges, g.object IS NOT NULL AS gates
	FROM pg_class c
	JOIN pg_namespace n ON n.oid = c.relnamespace
	LEFT JOIN pg_description d ON d.objoid = c.oid AND d.classoid = 'pg_class'::regclass AND d.objsubid = 0
	LEFT JOIN gate_grants g ON g.kind = 'TABLE' AND g.object = c.relname AND n.nspname = (SELECT schema FROM given)
	WHERE c.relkind IN ('r', 'p', 'v', 'm', 'f') AND n.nspname !~ '^(pg_|information_schema$)'
),
-- Privileges on tables and on their columns. What comes of owning a table, or of
-- pg_read_all_data, is left to the checks of ownership and of the role. Only its
-- grantor can revoke a privilege.
held AS (
	SELECT DISTINCT r.id, a.privilege_type AS privilege, g.name AS grantee,
		CASE WHEN a.grantor <> r.owner THEN a.grantor::regrole::text END AS grantor
	FROM relations r
	JOIN (
		SELECT id, (aclexplode(acl)).* FROM relations
		UNION ALL
		SELECT attrelid, (aclexplode(attacl)).* FROM pg_attribute WHERE attacl IS NOT NULL AND NOT attisdropped
	) a USING (id)
	JOIN grantees g ON g.id = a.grantee AND g.id <> r.owner
),
revocations AS (
	SELECT id, privilege, format(
		CASE WHEN grantor IS NULL THEN '%2$s' ELSE 'SET ROLE %1$s; %2$s RESET ROLE;' END, grantor,
		format('REVOKE %s ON %s FROM %s CASCADE;', privilege, id::regclass, grantee)) AS statement
	FROM held
),
closings AS (
	SELECT id, string_agg(statement, E'\n' ORDER BY statement) AS statement FROM revocations GROUP BY id
),
view_reads AS (
	SELECT DISTINCT w.ev_class AS id, d.refobjid AS source
	FROM pg_rewrite w JOIN pg_depend d ON d.classid = 'pg_rewrite'::regclass AND d.objid = w.oid
	WHERE w.ev_type = '1' AND d.refclassid = 'pg_class'::regclass AND d.refobjid <> w.ev_class
),
-- A view can name a relation in a schema that the role cannot.
direct AS (
	SELECT r.id, array_agg(h.privilege) AS privileges FROM relations r JOIN held h USING (id)
	WHERE h.privilege IN ('SELECT', 'INSERT', 'UPDATE', 'DELETE') AND (r.id IN (SELECT source FROM view_reads)
		OR r.relnamespace IN (SELECT n.oid FROM pg_namespace n, reach WHERE has_schema_privilege(reach.oid, n.oid, 'USAGE')))
	GROUP BY r.id
),
-- A view with its owner's rights opens what it reads.
exposed (id) AS (
	SELECT id FROM direct
	UNION
	SELECT source FROM exposed JOIN relations r USING (id) JOIN view_reads USING (id)
	WHERE r.kind = 'v' AND NOT r.invoker AND NOT r.shared
),
-- A write to a partitioned table lands in its partitions.
writable AS (
	SELECT r.id FROM relations r, LATERAL (VALUES (r.id), (r.root)) way (id)
	WHERE way.id IN (SELECT id FROM direct WHERE privileges && '{INSERT,UPDATE}')
),
tenant_columns AS (
	SELECT a.attrelid AS id, a.attname AS name, a.attnum AS number
	FROM json_each_text((SELECT tenants FROM given)) t
	JOIN pg_attribute a ON a.attrelid = t.key::oid AND quote_ident(a.attname) = t.value
),
-- The column by which a policy ties a table without a tenant column to its parent.
parent_links AS (
	SELECT a.attrelid AS id, a.attname AS name, a.attnum AS number
	FROM json_each_text((SELECT children FROM given)) t
	JOIN pg_attribute a ON a.attrelid = t.key::oid AND quote_ident(a.attname) = t.value
),
-- The indexes that a unique one on the same columns would repeat, each with the statement that drops it.
plain_indexes AS (
	SELECT indrelid AS id, (indkey::int2[])[0:] AS columns, format(E'\nDROP INDEX IF EXISTS %s;', indexrelid::regclass) AS statement
	FROM pg_index JOIN pg_class x ON x.oid = indexrelid AND NOT x.relispartition JOIN pg_am am ON am.oid = x.relam AND amname = 'btree'
	WHERE NOT indisunique AND NOT indisexclusion AND indpred IS NULL AND indexprs IS NULL AND 0 = ALL (indoption::int2[])
		AND NOT EXISTS (SELECT FROM pg_opclass c WHERE c.oid = ANY (indclass::oid[]) AND NOT c.opcdefault)
),
-- The statement that protects a table, by the likeliest column: one that its own
-- policies use, or else the name that most others do.
policy_columns AS (
	SELECT DISTINCT p.polrelid AS id, a.attname AS name
	FROM pg_policy p
	JOIN pg_depend d ON d.classid = 'pg_policy'::regclass AND d.objid = p.oid AND d.refobjid = p.polrelid
	JOIN pg_attribute a ON a.attrelid = d.refobjid AND a.attnum = d.refobjsubid
	WHERE p.polname = 'writegate_tenant' OR concat(pg_get_expr(p.polqual, p.polrelid), pg_get_expr(p.polwithcheck, p.polrelid))
		~ 'current_tenant|writegate\.tenant'
),
guards AS (
	SELECT DISTINCT ON (r.id) r.id, CASE
		WHEN r.gates THEN format('SELECT %I.isolate(%L, %L);', given.schema, r.name, format('%I = %I.current_tenant()', a.attname, given.schema))
		ELSE format('SELECT %I.protect(%L, %L);', given.schema, r.name, a.attname)
	END AS statement
	FROM given, relations r
	JOIN pg_attribute a ON a.attrelid = r.id AND a.attnum > 0
	JOIN pg_type t ON t.oid = a.atttypid
		AND coalesce(nullif(t.typbasetype, 0), t.oid) = ANY ('{text,varchar,int2,int4,int8,uuid}'::regtype[])
	LEFT JOIN policy_columns own ON own.id = r.id AND own.name = a.attname
	LEFT JOIN (SELECT name, count(*) AS uses FROM policy_columns WHERE name <> 'id' GROUP BY name) usual ON usual.name = a.attname
	WHERE own.id IS NOT NULL OR usual.uses > 0 OR a.attname = 'tenant_id'
	ORDER BY r.id, own.id IS NULL, usual.uses DESC NULLS LAST, a.attnum
)

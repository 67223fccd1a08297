WITH RECURSIVE
ancestors (id) AS (
	SELECT inhparent FROM pg_inherits WHERE inhrelid IN (SELECT id FROM tenant_columns)
	UNION SELECT inhparent FROM pg_inherits JOIN ancestors ON inhrelid = id
),
-- What a table without a tenant column is to the tables that have one.
kin AS (
	SELECT k.confrelid AS id, true AS lists_tenants
	FROM pg_constraint k JOIN tenant_columns t ON t.id = k.conrelid AND k.conkey = ARRAY[t.number] WHERE k.contype = 'f'
	UNION
	SELECT conrelid, false FROM pg_constraint WHERE contype = 'f' AND confrelid IN (SELECT id FROM tenant_columns UNION ALL SELECT id FROM parent_links)
),
tables AS (
	SELECT r.*, r.id IN (SELECT id FROM kin WHERE lists_tenants) AS lists_tenants, r.id IN (SELECT id FROM kin WHERE NOT lists_tenants) AS has_parent,
		r.id IN (SELECT polrelid FROM pg_policy WHERE polname = 'writegate_tenant') AS protected,
		r.id IN (SELECT id FROM ancestors) AS above_tenants, r.id IN (SELECT inhrelid FROM pg_inherits) AS child,
		r.id IN (SELECT polrelid FROM pg_policy WHERE polpermissive AND polroles && ARRAY(SELECT id FROM grantees)) AS has_policy,
		-- protect shows the owner every row, so on its tables FORCE would hide nothing.
		r.forced OR r.id IN (SELECT id FROM parent_links) OR r.id IN (SELECT polrelid FROM pg_policy WHERE polname IN ('writegate_tenant', 'writegate_owner')) AS owner_settled
	FROM relations r JOIN direct USING (id) WHERE r.kind IN ('r', 'p')
)
SELECT NOT enabled OR has_policy, name,
	CASE
		WHEN enabled AND NOT has_policy THEN 'it has no policy for the restricted role, which therefore sees no rows and can write none'
		WHEN enabled THEN 'row-level security is not forced, so its owner and whatever runs as its owner skip the policies'
		WHEN has_policy THEN 'row-level security is not enabled, so its policies do nothing'
		WHEN above_tenants THEN 'it has no policy, and a query on it skips the policies of its partitions or children'
		WHEN child THEN 'it has no policy, and a query on a partition or child skips the policies of its parent'
		ELSE 'it has no row-level security, so every tenant reaches every row'
	END,
	NULL, ARRAY[
		CASE
			WHEN enabled AND has_policy THEN ARRAY[format('Say that its owner %s is meant to see every row, as on a protected table. Nothing changes.', owner::regrole),
				format('CREATE POLICY writegate_owner ON %s TO %s USING (true);', name, owner::regrole)]
			WHEN has_policy AND (protected OR g.statement IS NULL) THEN ARRAY[
				'Enable its policies. Every role but its owner then reaches only the rows that a policy shows it.',
				format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY;', name)]
			WHEN lists_tenants THEN ARRAY['Protect it by its own key, as "The table of tenants" in docs/tenants.md shows. Each tenant then sees only its own row.', NULL]
			WHEN g.statement IS NOT NULL THEN ARRAY['Protect it, if this is its tenant column. Rows without a tenant are then hidden, and '
				'a service role that does not own the table finds it empty until it has a policy of its own.', g.statement]
			WHEN has_parent THEN ARRAY['Tie it to its parent, as "Child tables without a tenant column" in docs/tenants.md shows. Each tenant then reaches only its own rows.', NULL]
			ELSE ARRAY['Call protect with its tenant column, which has no name that doctor knows. Each tenant then reaches only its own rows.', NULL]
		END,
		CASE
			WHEN enabled AND has_policy THEN ARRAY['Force the policies on its owner. A service that runs as the owner and sets no tenant is then locked out, and pg_dump fails.',
				format('ALTER TABLE %s FORCE ROW LEVEL SECURITY;', name)]
			ELSE ARRAY[CASE WHEN NOT gates THEN 'Close it. Actions that use it fail, and so do other roles that have it the same way.' END, c.statement]
		END],
	-- No mark on a parent speaks for the rows of a protected child.
	CASE WHEN NOT gates AND NOT above_tenants THEN 'TABLE ' || name END, comment
FROM tables LEFT JOIN guards g USING (id) JOIN closings c USING (id)
WHERE NOT (enabled AND owner_settled AND has_policy) AND (NOT shared OR above_tenants OR gates)
	-- Of the gate's tables, those with a tenant column need a policy.
	AND (NOT gates OR has_policy OR enabled OR id IN (SELECT attrelid FROM pg_attribute WHERE attname = 'tenant'))
ORDER BY 2
